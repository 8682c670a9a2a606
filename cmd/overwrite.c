#include "cmd/overwrite.h"

#include "core/base/each.h"
#include "core/base/file.h"
#include "core/data/pictures/picture.h"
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

static bool spares(const FluidFileGuard *guard, const char *file, FluidError **error) {
    const CliOutput *output = (const CliOutput *)guard;
    g_autofree char *identity =
        g_hash_table_size(output->files) > 0 ? fluid_file_identity(file) : NULL;
    const char *replaced = identity ? g_hash_table_lookup(output->files, identity) : NULL;
    return !replaced ||
           fluid_reject(error, "%s: this command reads %s, and would overwrite it; name another %s",
                        output->option, replaced, output->is_folder ? "folder" : "file");
}

static void add_file(const CliOutput *output, const char *path) {
    char *identity = fluid_file_identity(path);
    if (identity)
        g_hash_table_insert(output->files, identity, g_strdup(path));
}

CliOutput cli_output(const char *option, const char *path, bool (*replaces)(const char *name)) {
    const CliOutput output = {{spares},
                              option,
                              g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
                              replaces != NULL};
    if (path && !replaces)
        add_file(&output, path);
    g_autoptr(GDir) folder = path && replaces ? g_dir_open(path, 0, NULL) : NULL;
    for (const char *name = NULL; folder && (name = g_dir_read_name(folder));) {
        g_autofree char *file = replaces(name) ? g_build_filename(path, name, NULL) : NULL;
        if (file)
            add_file(&output, file);
    }
    return output;
}

void cli_output_clear(CliOutput *output) {
    g_hash_table_unref(output->files);
}

bool cli_output_check(const CliOutput *output, json_t *inputs, FluidError **error) {
    g_autoptr(GPtrArray) files = g_ptr_array_new_with_free_func(g_free);
    if (g_hash_table_size(output->files) > 0)
        add_inputs(files, inputs);
    FLUID_EACH (const char, file, files)
        if (!spares(&output->guard, file, error))
            return false;
    return true;
}

bool cli_check_output(const char *option, const char *output, json_t *inputs, FluidError **error) {
    g_auto(CliOutput) file = cli_output(option, output, NULL);
    FluidShape shape;
    return cli_output_check(&file, inputs, error) &&
           (g_hash_table_size(file.files) == 0 || !fluid_picture_measure(output, &shape, NULL) ||
            fluid_reject(error, "%s: %s is a picture, which the data may name; name another file",
                         option, output));
}
