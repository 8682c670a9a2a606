// Keeps a command from writing over a file that it reads.
#pragma once

#include "core/data/source.h"

// Fails if the file `output`, which may be NULL, is named by any text inside `inputs`, or is one
// that a pattern or a folder in a source's `path` stands for.
bool cli_check_output(const char *option, const char *output, json_t *inputs, FluidError **error);

// An output that may stand for several files. As a guard, it also refuses those that a table names.
typedef struct {
    FluidFileGuard guard;
    const char *option, *path;
    bool (*overwrites)(const char *path, const char *input);
    bool has_guarded; // some file has been named by a table, so more may be
} CliOutput;

CliOutput cli_output(const char *option, const char *path,
                     bool (*overwrites)(const char *path, const char *input));

// As cli_check_output.
bool cli_output_check(const CliOutput *output, json_t *inputs, FluidError **error);
