#include "cmd/draw.h"

#include <inttypes.h>
#include <string.h>

#include "core/base/file.h"
#include "core/infer/drawings.h"

enum { ROW_DIGITS = 6 };

bool cli_names_drawing(const char *name) {
    return strspn(name, "0123456789") >= ROW_DIGITS && g_str_has_suffix(name, ".png");
}

// A later row of a table may yet name a file that a drawing would replace. Such drawings wait in
// one file until the last row: for each its path, a NUL, its size and its content.
typedef struct {
    const char *directory;
    FluidStagedFile *waiting; // NULL while there are none
} Folder;

static void clear_folder(Folder *folder) {
    fluid_staged_file_free(folder->waiting);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Folder, clear_folder)

static bool add_drawing(void *context, const char *path, GBytes *content, FluidError **error) {
    Folder *folder = context;
    size_t size = 0;
    const void *bytes = g_bytes_get_data(content, &size);
    if (!g_file_test(path, G_FILE_TEST_IS_REGULAR))
        return fluid_file_write(path, bytes, size, error);
    if (!folder->waiting && !(folder->waiting = fluid_file_stage(path, error)))
        return false;
    return fluid_file_append(folder->waiting, path, strlen(path) + 1, error) &&
           fluid_file_append(folder->waiting, &size, sizeof size, error) &&
           fluid_file_append(folder->waiting, bytes, size, error);
}

static bool write_waiting(const Folder *folder, FluidError **error) {
    if (!folder->waiting)
        return true;
    g_autoptr(GBytes) all = fluid_file_map(fluid_staged_file_path(folder->waiting), error);
    size_t total = 0;
    const char *start = all ? g_bytes_get_data(all, &total) : NULL;
    for (size_t at = 0, size = 0; at < total; at += size) {
        const char *path = start + at;
        at += strlen(path) + 1;
        memcpy(&size, start + at, sizeof size);
        at += sizeof size;
        if (!fluid_file_write(path, start + at, size, error))
            return false;
    }
    return all;
}

static bool draw_batch(FluidInferencer *inferencer, const FluidBatch *batch, int64_t first,
                       int64_t samples, Folder *folder, FluidError **error) {
    for (int64_t sample = 0; sample < samples; sample++) {
        if (!fluid_inferencer_run(inferencer, batch, error))
            return false;
        for (int64_t row = 0; row < batch->rows; row++) {
            g_autoptr(GString) stem = g_string_new(folder->directory);
            g_string_append_printf(stem, "/%0*" PRId64, ROW_DIGITS, first + row);
            if (samples > 1)
                g_string_append_printf(stem, "_%03" PRId64, sample);
            if (!fluid_drawings_write(inferencer, row, stem->str, add_drawing, folder, error))
                return false;
        }
    }
    return true;
}

bool cli_draw(const Cli *cli, FluidInferencer *inferencer, FluidStream *stream, int64_t samples,
              const char *directory, FluidError **error) {
    if (!fluid_drawings_check(inferencer, error))
        return fluid_blame(error, "--format png: ");
    if (!fluid_directory_make(directory, error))
        return false;
    fluid_directory_sweep(directory);
    g_auto(Folder) folder = {directory};
    const FluidBatch *batch = fluid_stream_batch(stream);
    int64_t rows = 0;
    do {
        if (!fluid_stream_next(stream, error) ||
            (batch->rows > 0 && !draw_batch(inferencer, batch, rows, samples, &folder, error)))
            return false;
        rows += batch->rows;
    } while (batch->rows > 0);
    if (!write_waiting(&folder, error))
        return false;
    g_autoptr(json_t) summary = json_pack("{sI ss ss}", "rows", (json_int_t)rows * samples,
                                          "output", directory, "format", "png");
    if (cli->json)
        cli_print_json(summary);
    return true;
}
