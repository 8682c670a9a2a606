// fluidctl export: a model for ONNX's runtimes or for Paddle.
#include <stdlib.h>

#include "cmd/imported.h"
#include "cmd/overwrite.h"
#include "core/base/file.h"
#include "core/model/exported.h"

static char *target, *output;
static char **fetches;

static const GOptionEntry entries[] = {
    {"to", 0, 0, G_OPTION_ARG_STRING, &target, "onnx or paddle (default: by the extension of PATH)",
     "FORMAT"},
    {"output", 'o', 0, G_OPTION_ARG_STRING, &output,
     "An ONNX file; for Paddle, a directory or NAME.pdmodel", "PATH"},
    {"fetch", 0, 0, G_OPTION_ARG_STRING_ARRAY, &fetches,
     "Give this variable in place of the outputs; may be repeated", "VAR"},
    CLI_SHAPE_OPTION,
    {0},
};

static const FluidRuntime *choose_runtime(FluidError **error) {
    if (!output || !*output || g_str_equal(output, "-"))
        fluid_reject(error, "say where to write with -o PATH");
    else if (target ? g_str_equal(target, "onnx") : g_str_has_suffix(output, ".onnx"))
        return &fluid_onnx_runtime;
    else if (target ? g_str_equal(target, "paddle") : g_str_has_suffix(output, ".pdmodel"))
        return &fluid_paddle_runtime;
    else if (target)
        fluid_reject(error, "--to: unknown format \"%s\" (expected onnx or paddle)", target);
    else
        fluid_reject(error, "give --to onnx or --to paddle");
    return NULL;
}

static void add_ends(CliTable *table, const char *role, const json_t *ends) {
    for (size_t i = 0; i < json_array_size(ends); i++) {
        const json_t *end = json_array_get(ends, i);
        FluidShape shape = {0};
        fluid_shape_from_json(json_object_get(end, "shape"), &shape, NULL);
        cli_table_cell(table, "%s", role);
        cli_table_cell(table, "%s", fluid_get_string(end, "name"));
        cli_table_cell(table, "%s", fluid_get_string(end, "dtype"));
        cli_table_cell(table, "%s%s", fluid_shape_text(&shape).text,
                       fluid_get_boolean(end, "sequence") ? ", sequences" : "");
    }
}

// Whether the output is the model's own file, or the directory that holds a Paddle model.
static bool overwrites(const FluidModelFile *file) {
    g_autofree char *there = fluid_paddle_path(output);
    return fluid_file_is_same(file->path, there ? there : output);
}

static bool run(const Cli *cli, FluidError **error) {
    const FluidRuntime *runtime = choose_runtime(error);
    g_autoptr(FluidModelFile) file =
        runtime ? cli_load_model(cli, (FluidImportOptions){0}, error) : NULL;
    if (!file)
        return false;
    if (overwrites(file))
        return fluid_reject(error, "%s: this would overwrite the model itself", output);
    if (!cli_check_output("-o", output, file->parts, error))
        return false;
    g_autoptr(json_t) summary =
        fluid_model_export(file, runtime, (const char *const *)fetches, output, error);
    if (summary && cli->json) {
        cli_print_json(summary);
    } else if (summary && !cli->quiet) {
        g_autoptr(CliTable) table = cli_table_new("\t\t\t");
        add_ends(table, "input", json_object_get(summary, "inputs"));
        add_ends(table, "output", json_object_get(summary, "outputs"));
        g_autofree char *model = fluid_printable(output),
                        *beside = fluid_printable(fluid_get_string(summary, "description"));
        printf("Wrote %s, with its columns and vocabularies in %s\n", model, beside);
        cli_table_print(table, 2);
    }
    return summary;
}

const CliCommand cli_export = {
    .name = "export",
    .usage = "MODEL --to onnx|paddle -o PATH",
    .summary = "Write a model for ONNX Runtime or Paddle",
    .examples = "fluidctl export runs/penguins --to onnx -o penguins.onnx\n"
                "fluidctl export runs/lenet --to paddle -o lenet/model.pdmodel",
    .least = 1,
    .most = 1,
    .shared = CLI_JSON,
    .options = entries,
    .run = run,
};
