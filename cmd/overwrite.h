// Keeps a command from writing over a file that it reads, by whatever name or link.
#pragma once

#include "core/data/source.h"

// Fails if the file `output`, which may be NULL, is named by any text inside `inputs`, or is one
// that a pattern or a folder in a source's `path` stands for, or is a picture.
bool cli_check_output(const char *option, const char *output, json_t *inputs, FluidError **error);

// The files that an option would replace. As a stream's guard, it refuses them when a cell names
// one.
typedef struct {
    FluidFileGuard guard;
    const char *option;
    GHashTable *files; // their identities
    bool is_folder;
} CliOutput;

// `path` may be NULL. With `replaces`, it is a folder, and that tells which names in it are
// written.
CliOutput cli_output(const char *option, const char *path, bool (*replaces)(const char *name));
void cli_output_clear(CliOutput *output);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CliOutput, cli_output_clear)

// Fails if one of the files is among `inputs`, which are as above.
bool cli_output_check(const CliOutput *output, json_t *inputs, FluidError **error);
