#include "core/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define STAGED_PREFIX ".fluidctl-"
#define STAGED_SUFFIX ".partial"
#define STAGED_TEMPLATE STAGED_PREFIX "XXXXXX" STAGED_SUFFIX

// The disk starts on each such stretch of a file while the next is made.
#define WRITEBACK_BYTES (2 << 20)

struct FluidStagedFile {
    char *path;    // as the caller spelled it
    char *target;  // with links followed
    char *staged;  // NULL if there is nothing to rename or remove
    size_t unsent; // bytes appended since writeback was last started
    int descriptor;
    int lock; // a duplicate that holds the lock against sweeping from the close to the rename
};

static bool cannot_write(const FluidStagedFile *file, FluidError **error) {
    return fluid_fail_errno(error, FLUID_ERROR_SYSTEM, "%s: cannot write", file->path);
}

// Whether renaming over the file would cut off this process's own output, as with /dev/stdout.
static bool is_standard_stream(const struct stat *target) {
    for (int descriptor = STDOUT_FILENO; descriptor <= STDERR_FILENO; descriptor++) {
        struct stat stream;
        if (fstat(descriptor, &stream) == 0 && stream.st_dev == target->st_dev &&
            stream.st_ino == target->st_ino)
            return true;
    }
    return false;
}

// Creates and locks the staged file. Where locks do not work, nobody can sweep it either.
static bool create_staged(FluidStagedFile *file) {
    g_autofree char *directory = g_path_get_dirname(file->target);
    for (;;) {
        g_autofree char *staged = g_build_filename(directory, STAGED_TEMPLATE, NULL);
        file->descriptor = g_mkstemp_full(staged, O_WRONLY | O_CLOEXEC, 0666);
        if (file->descriptor < 0)
            return false;
        struct stat status;
        const bool swept = flock(file->descriptor, LOCK_EX) == 0 &&
                           fstat(file->descriptor, &status) == 0 && status.st_nlink == 0;
        if (!swept) {
            file->staged = g_steal_pointer(&staged);
            file->lock = fcntl(file->descriptor, F_DUPFD_CLOEXEC, 0);
            return file->lock >= 0;
        }
        close(file->descriptor);
    }
}

FluidStagedFile *fluid_file_stage(const char *path, FluidError **error) {
    g_autoptr(FluidStagedFile) file = g_new(FluidStagedFile, 1);
    *file = (FluidStagedFile){.path = g_strdup(path), .descriptor = -1, .lock = -1};
    struct stat old;
    const bool exists = stat(path, &old) == 0;
    bool opened = false;
    if (exists && (!S_ISREG(old.st_mode) || is_standard_stream(&old))) {
        file->descriptor = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
        opened = file->descriptor >= 0;
    } else {
        file->target = exists ? realpath(path, NULL) : g_strdup(path);
        opened = file->target && create_staged(file) &&
                 (!exists || fchmod(file->descriptor, old.st_mode & ACCESSPERMS) == 0);
    }
    return opened || cannot_write(file, error) ? g_steal_pointer(&file) : NULL;
}

char *fluid_file_identity(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return NULL;
    return g_strdup_printf("%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
}

bool fluid_file_is_same(const char *first, const char *second) {
    g_autofree char *a = fluid_file_identity(first), *b = fluid_file_identity(second);
    return a && g_strcmp0(a, b) == 0;
}

bool fluid_descriptor_write(int descriptor, const void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        const ssize_t written = write(descriptor, (const char *)bytes + done, size - done);
        if (written < 0 && errno != EINTR)
            return false;
        done += (size_t)MAX(written, 0);
    }
    return true;
}

bool fluid_file_append(FluidStagedFile *file, const void *bytes, size_t size, FluidError **error) {
    if (file->staged && file->unsent >= WRITEBACK_BYTES) {
        sync_file_range(file->descriptor, 0, 0, SYNC_FILE_RANGE_WRITE); // fsync reports failures
        file->unsent = 0;
    }
    file->unsent += size;
    return fluid_descriptor_write(file->descriptor, bytes, size) || cannot_write(file, error);
}

// Makes the directory entry of `path` durable. EINVAL: this file system does not sync directories.
static bool sync_entry(const char *path) {
    g_autofree char *directory = g_path_get_dirname(path);
    const int descriptor = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0)
        return false;
    const bool synced = fsync(descriptor) == 0 || errno == EINVAL;
    const int cause = errno;
    close(descriptor);
    errno = cause;
    return synced;
}

bool fluid_file_commit(FluidStagedFile *file, FluidError **error) {
    if (file->staged && fsync(file->descriptor) != 0)
        return cannot_write(file, error);
    const int closed = close(file->descriptor);
    file->descriptor = -1;
    if (closed != 0)
        return cannot_write(file, error);
    if (!file->staged)
        return true;
    if (rename(file->staged, file->target) != 0)
        return cannot_write(file, error);
    g_clear_pointer(&file->staged, g_free);
    return sync_entry(file->target) ||
           fluid_fail_errno(error, FLUID_ERROR_SYSTEM, "%s: cannot sync its directory", file->path);
}

const char *fluid_staged_file_path(const FluidStagedFile *file) {
    return file->staged;
}

void fluid_staged_file_free(FluidStagedFile *file) {
    if (!file)
        return;
    if (file->staged)
        unlink(file->staged);
    if (file->descriptor >= 0)
        close(file->descriptor);
    if (file->lock >= 0)
        close(file->lock);
    g_free(file->staged);
    g_free(file->target);
    g_free(file->path);
    g_free(file);
}

bool fluid_file_write(const char *path, const void *bytes, size_t size, FluidError **error) {
    g_autoptr(FluidStagedFile) file = fluid_file_stage(path, error);
    return file && fluid_file_append(file, bytes, size, error) && fluid_file_commit(file, error);
}

bool fluid_file_copy(const char *from, const char *to, FluidError **error) {
    g_autoptr(GBytes) bytes = fluid_file_map(from, error);
    return bytes &&
           fluid_file_write(to, g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), error);
}

static GBytes *map_descriptor(int descriptor, const char *path, FluidError **error) {
    struct stat status;
    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) {
        fluid_reject(error, "%s: not a regular file", path);
        return NULL;
    }
    g_autoptr(GError) cause = NULL;
    g_autoptr(GMappedFile) mapped = g_mapped_file_new_from_fd(descriptor, FALSE, &cause);
    if (!mapped)
        fluid_fail(error, FLUID_ERROR_SYSTEM, "%s: %s", path, cause->message);
    return mapped ? g_mapped_file_get_bytes(mapped) : NULL;
}

GBytes *fluid_file_map(const char *path, FluidError **error) {
    // O_NONBLOCK: opening a FIFO would wait for a writer.
    const int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0) {
        fluid_fail_errno(error, FLUID_ERROR_INPUT, "%s: cannot open", path);
        return NULL;
    }
    GBytes *bytes = map_descriptor(descriptor, path, error);
    close(descriptor);
    return bytes;
}

bool fluid_file_remove(const char *path, FluidError **error) {
    return unlink(path) == 0 || errno == ENOENT ||
           fluid_fail_errno(error, FLUID_ERROR_SYSTEM, "%s: cannot remove", path);
}

bool fluid_directory_make(const char *path, FluidError **error) {
    g_autoptr(GPtrArray) missing = g_ptr_array_new_with_free_func(g_free);
    char *directory = g_canonicalize_filename(path, NULL);
    for (; !g_file_test(directory, G_FILE_TEST_IS_DIR); directory = g_path_get_dirname(directory))
        g_ptr_array_add(missing, directory);
    g_free(directory);

    bool made = g_mkdir_with_parents(path, 0777) == 0;
    for (unsigned i = 0; made && i < missing->len; i++)
        made = sync_entry(missing->pdata[i]);
    return made ||
           fluid_fail_errno(error, FLUID_ERROR_SYSTEM, "%s: cannot make the directory", path);
}

// Whether a directory entry's name is that of a staged file: ".fluidctl-XXXXXX.partial".
static bool is_staged(const char *name) {
    return strlen(name) == strlen(STAGED_TEMPLATE) && g_str_has_prefix(name, STAGED_PREFIX) &&
           g_str_has_suffix(name, STAGED_SUFFIX);
}

void fluid_directory_sweep(const char *path) {
    g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
    for (const char *name = NULL; directory && (name = g_dir_read_name(directory));) {
        if (!is_staged(name))
            continue;
        g_autofree char *staged = g_build_filename(path, name, NULL);
        const int descriptor = open(staged, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
        if (descriptor < 0)
            continue;
        if (flock(descriptor, LOCK_SH | LOCK_NB) == 0)
            unlink(staged);
        close(descriptor);
    }
}
