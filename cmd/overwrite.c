#include "cmd/overwrite.h"

#include "core/base/each.h"
#include "core/base/file.h"
#include "core/data/readers/folder.h"
#include "core/data/readers/paths.h"

// Adds the files that a list of paths and patterns stands for, and the pictures in its folders.
static void add_matches(GPtrArray *files, const json_t *paths) {
    g_autoptr(GPtrArray) matches = fluid_paths_expand(paths, NULL);
    if (!matches)
        return;
    g_autoptr(GPtrArray) pictures = fluid_pictures_list(matches, 0, NULL, NULL);
    g_ptr_array_extend_and_steal(files, g_steal_pointer(&matches));
    if (!pictures)
        return;
    FLUID_EACH (FluidPictureFile, picture, pictures)
        g_ptr_array_add(files, g_steal_pointer(&picture->path));
}

static void add_inputs(GPtrArray *files, json_t *inputs) {
    size_t index = 0;
    const char *key = NULL;
    json_t *inner = NULL;
    if (json_is_string(inputs))
        g_ptr_array_add(files, g_strdup(json_string_value(inputs)));
    json_array_foreach (inputs, index, inner)
        add_inputs(files, inner);
    json_object_foreach (inputs, key, inner)
        add_inputs(files, inner);
    add_matches(files, json_object_get(inputs, "path"));
}

static bool spares(const CliOutput *output, const char *file, FluidError **error) {
    if (!output->overwrites(output->path, file))
        return true;
    const bool is_folder = g_file_test(output->path, G_FILE_TEST_IS_DIR);
    return fluid_reject(error, "%s: this command reads %s, and would overwrite it; name another %s",
                        output->option, is_folder ? file : output->path,
                        is_folder ? "folder" : "file");
}

static bool admits(FluidFileGuard *guard, const char *file, FluidError **error) {
    CliOutput *output = (CliOutput *)guard;
    output->has_guarded = true;
    return spares(output, file, error);
}

CliOutput cli_output(const char *option, const char *path,
                     bool (*overwrites)(const char *path, const char *input)) {
    const bool exists = path && g_file_test(path, G_FILE_TEST_EXISTS);
    return (CliOutput){{exists ? admits : NULL}, option, path, overwrites};
}

bool cli_output_check(const CliOutput *output, json_t *inputs, FluidError **error) {
    if (!output->guard.admits)
        return true;
    g_autoptr(GPtrArray) files = g_ptr_array_new_with_free_func(g_free);
    add_inputs(files, inputs);
    FLUID_EACH (const char, file, files)
        if (!spares(output, file, error))
            return false;
    return true;
}

bool cli_check_output(const char *option, const char *output, json_t *inputs, FluidError **error) {
    const CliOutput file = cli_output(option, output, fluid_file_is_same);
    return cli_output_check(&file, inputs, error);
}
