// infer --format png: a file for each picture that a model draws.
#pragma once

#include "cmd/overwrite.h"
#include "cmd/rows.h"
#include "core/infer/inferencer.h"

// Draws `samples` times for each row of the stream. Makes the directory if need be.
bool cli_draw(const Cli *cli, FluidInferencer *inferencer, FluidStream *stream, int64_t samples,
              const CliOutput *directory, FluidError **error);

// Whether `file` is in `directory`, under a name such as cli_draw gives.
bool cli_may_draw_over(const char *directory, const char *file);
