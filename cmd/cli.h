// What every command shares: its description, the common options, and how it prints.
//
// Commands print with stdio, never with g_print, so output is UTF-8 whatever the locale. `main`
// flushes stdout, and exits 1 if any write to it failed.
#pragma once

#include <stdio.h>

#include "core/base/printable.h"
#include "core/spec/spec.h"
#include "kernels/device.h"

// The shared options that a command takes. Every command takes --help and --quiet.
typedef enum {
    CLI_SET = 1 << 0,
    CLI_DEVICE = 1 << 1, // --place and --threads
    CLI_BATCH_SIZE = 1 << 2,
    CLI_JSON = 1 << 3,
    CLI_PLACES = 1 << 4, // --place may list several
} CliShared;

// One invocation.
typedef struct {
    char **arguments; // those that are no options, ended by NULL
    int count;        // of `arguments`
    char **settings;  // of --set, or NULL
    FluidPlace place;
    char **places;      // if --place lists several, and else NULL
    int threads;        // 0 if not given
    int64_t batch_size; // likewise
    bool json, quiet;
    const FluidNotes *notes; // prints on stderr. These are warnings, so --quiet keeps them
} Cli;

#define CLI_ANY_NUMBER G_MAXINT

typedef struct {
    const char *name;
    const char *usage;    // of the arguments, such as "MODEL [FILE|-]..."
    const char *summary;  // one line, with no full stop
    const char *examples; // a command line on each line; may be NULL
    int least, most;      // arguments
    unsigned shared;
    const GOptionEntry *options; // its own, ended by {0}; may be NULL
    // A failure's message goes to stderr and its code, which may also be 128 + a signal's
    // number, is the exit status.
    bool (*run)(const Cli *cli, FluidError **error);
} CliCommand;

// Each is defined in the file of its name, and listed in main.c.
extern const CliCommand cli_train, cli_infer, cli_eval, cli_checkpoint, cli_check, cli_init,
    cli_profile, cli_devices, cli_ops, cli_report, cli_export, cli_run;

// Loads the spec that the first argument names, with --set and --batch-size applied.
FluidSpec *cli_load_spec(const Cli *cli, FluidError **error);

// Prints `value` and a newline on stdout: indented on a terminal, else on one line.
void cli_print_json(const json_t *value);

typedef enum { CLI_PLAIN, CLI_BOLD, CLI_DIM, CLI_RED, CLI_GREEN, CLI_YELLOW, CLI_CYAN } CliStyle;

// The escape sequence that starts a style, or "" if `stream` is no terminal or NO_COLOR is set.
const char *cli_style(FILE *stream, CliStyle style);

// Prints the lines of `message` on stderr, each made printable.
void cli_print_message(CliStyle style, const char *message);

// Prints an empty line and `title` on stdout.
void cli_print_heading(const char *title);

// Numbers for people, held by value so that they can be arguments: `cli_count(n).text`.
typedef struct {
    char text[32];
} CliText;
CliText cli_count(int64_t count); // "1,234,567"
CliText cli_bytes(size_t bytes);  // "1.2 MiB"

// Text in aligned columns.
typedef struct CliTable CliTable;

// `titles` are separated by tabs. A title that starts with ">" aligns its column to the right.
// If all are empty, no heading is printed.
CliTable *cli_table_new(const char *titles);
void cli_table_free(CliTable *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(CliTable, cli_table_free)

// Adds the next cell; a row ends by itself once it has one for each title. Control characters
// in it are shown as escapes, so users' text cannot steer a terminal.
void cli_table_cell(CliTable *table, const char *format, ...) G_GNUC_PRINTF(2, 3);

// Prints on stdout, with `indent` spaces in front of each line.
void cli_table_print(const CliTable *table, int indent);
