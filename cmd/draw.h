// infer --format png: a file for each picture that a model draws.
#pragma once

#include "cmd/rows.h"
#include "core/infer/inferencer.h"

// Draws `samples` times for each row of the stream. Makes the directory if need be.
bool cli_draw(const Cli *cli, FluidInferencer *inferencer, FluidStream *stream, int64_t samples,
              const char *directory, FluidError **error);

// Whether a file's name is such as cli_draw gives.
bool cli_names_drawing(const char *name);
