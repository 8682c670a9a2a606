// Durable files: a path holds its old content or all of the new, whatever fails and whenever.
#pragma once

#include "core/base/error.h"

// A file being written beside its target, as ".fluidctl-XXXXXX.partial".
// Failures are FLUID_ERROR_SYSTEM and name the target. One thread at a time may use it.
typedef struct FluidStagedFile FluidStagedFile;

// The directory must exist. A symbolic link is followed, and a file that is replaced passes on its
// permissions. A target that is no regular file, such as a pipe or /dev/null, is written directly.
FluidStagedFile *fluid_file_stage(const char *path, FluidError **error);

// Unbuffered: give it large pieces.
bool fluid_file_append(FluidStagedFile *file, const void *bytes, size_t size, FluidError **error);

// Syncs and closes the file, renames it to its target, and syncs the directory.
bool fluid_file_commit(FluidStagedFile *file, FluidError **error);

// Where the bytes lie until then, for a signal handler to unlink. NULL if they are written
// directly.
const char *fluid_staged_file_path(const FluidStagedFile *file);

// Removes what was not committed.
void fluid_staged_file_free(FluidStagedFile *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(FluidStagedFile, fluid_staged_file_free)

// Stages, appends and commits.
bool fluid_file_write(const char *path, const void *bytes, size_t size, FluidError **error);
bool fluid_file_copy(const char *from, const char *to, FluidError **error);

// A file that is gone already is no failure.
bool fluid_file_remove(const char *path, FluidError **error);

// The content of a regular file, mapped read-only. One that cannot be opened is FLUID_ERROR_INPUT.
GBytes *fluid_file_map(const char *path, FluidError **error);

// Text that is the same for every path to one regular file, to be freed; or NULL for anything else.
char *fluid_file_identity(const char *path);

// Whether both paths lead to one regular file.
bool fluid_file_is_same(const char *first, const char *second);

// Writes all of `bytes` to an open descriptor, or fails and leaves the cause in errno.
bool fluid_descriptor_write(int descriptor, const void *bytes, size_t size);

// Makes a directory and its missing parents, and syncs each one's entry.
bool fluid_directory_make(const char *path, FluidError **error);

// Removes the staged files that killed processes left in a directory, as far as it can. Those
// that a live process is still writing stay.
void fluid_directory_sweep(const char *path);
