// fluidctl infer: one prediction for each row, as the rows arrive.
#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "cmd/draw.h"
#include "cmd/imported.h"
#include "cmd/overwrite.h"
#include "cmd/search.h"
#include "core/base/file.h"
#include "core/data/readers/paths.h"
#include "core/infer/answers.h"

// Text is handed to the system in pieces of about this size, unless someone is waiting for it.
#define FLUSH_BYTES (1 << 16)

static struct {
    char *format, *output, *prompt;
    char **keep, **fetches;
    gint64 top, samples, seed;
    double temperature;
    gboolean raw, allow_code;
} options = {.top = CLI_NOT_GIVEN,
             .samples = CLI_NOT_GIVEN,
             .seed = CLI_NOT_GIVEN,
             .temperature = -INFINITY};

static const GOptionEntry entries[] = {
    {"format", 0, 0, G_OPTION_ARG_STRING, &options.format,
     "csv, jsonl, text or png (default: csv if the input is a table, else jsonl)", "FORMAT"},
    {"keep", 0, 0, G_OPTION_ARG_STRING_ARRAY, &options.keep,
     "Copy these input columns to the predictions", "COL,..."},
    {"top", 0, 0, G_OPTION_ARG_INT64, &options.top, "Name the K likeliest classes", "K"},
    {"raw", 0, 0, G_OPTION_ARG_NONE, &options.raw, "Give each output's tensor row, not decoded"},
    {"fetch", 0, 0, G_OPTION_ARG_STRING_ARRAY, &options.fetches,
     "Also give this variable, such as a hidden layer; may be repeated", "VAR"},
    {"output", 'o', 0, G_OPTION_ARG_STRING, &options.output,
     "Write to FILE, which is replaced only once all went well", "FILE"},
    {"allow-code", 0, 0, G_OPTION_ARG_NONE, &options.allow_code,
     "Run the Python code that the model holds"},
    {"prompt", 0, 0, G_OPTION_ARG_FILENAME, &options.prompt, "Start each generated text with this",
     "TEXT"},
    CLI_SEARCH_OPTIONS,
    {"temperature", 0, 0, G_OPTION_ARG_DOUBLE, &options.temperature,
     "Draw each token at random; below 1 favours the likely ones", "T"},
    {"samples", 0, 0, G_OPTION_ARG_INT64, &options.samples, "Draw N results for each row", "N"},
    {"seed", 0, 0, G_OPTION_ARG_INT64, &options.seed, "Pick the random draws (default: 0)", "N"},
    CLI_SOURCE_OPTIONS,
    CLI_IMPORT_OPTIONS,
    {0},
};

// Where the predictions go.
typedef struct {
    FluidStagedFile *file; // NULL for standard output
    GString *text;         // not written yet
    bool closed;           // the reader has gone
    FluidAnswers answers;
} Sink;

static const int stop_signals[] = {SIGINT, SIGTERM, SIGHUP};
static char *volatile litter; // the staged file, while there is one

static void remove_litter(int number) {
    if (litter)
        unlink(litter);
    signal(number, SIG_DFL);
    raise(number);
}

static bool open_file(Sink *sink, const char *path, FluidError **error) {
    g_autofree char *directory = g_path_get_dirname(path);
    fluid_directory_sweep(directory);
    sink->file = fluid_file_stage(path, error);
    if (!sink->file)
        return false;
    litter = g_strdup(fluid_staged_file_path(sink->file));
    for (size_t i = 0; i < G_N_ELEMENTS(stop_signals); i++)
        if (signal(stop_signals[i], remove_litter) == SIG_IGN)
            signal(stop_signals[i], SIG_IGN);
    return true;
}

static void clear_sink(Sink *sink) {
    fluid_staged_file_free(sink->file);
    char *path = litter;
    litter = NULL;
    g_free(path);
    g_string_free(sink->text, true);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Sink, clear_sink)

static bool flush(Sink *sink, FluidError **error) {
    const size_t size = sink->text->len;
    bool written = true;
    if (sink->file) {
        written = fluid_file_append(sink->file, sink->text->str, size, error);
    } else if (!fluid_descriptor_write(STDOUT_FILENO, sink->text->str, size)) {
        sink->closed = errno == EPIPE;
        written = fluid_fail_errno(error, FLUID_ERROR_SYSTEM, "cannot write to standard output");
    }
    g_string_truncate(sink->text, 0);
    return written;
}

static bool add_text(void *context, const GString *text, bool pauses, FluidError **error) {
    Sink *sink = context;
    g_string_append_len(sink->text, text->str, (gssize)text->len);
    return (sink->text->len < FLUSH_BYTES && !pauses) || flush(sink, error);
}

static bool predict(Sink *sink, FluidInferencer *inferencer, FluidPredictions *predictions,
                    FluidStream *stream, FluidError **error) {
    FluidAnswers *answers = &sink->answers;
    if (answers->is_list)
        g_string_append(sink->text, "{\"predictions\": [");
    if (!fluid_answers_write(answers, inferencer, predictions, stream, error)) {
        const bool was_closed = sink->closed;
        flush(sink, NULL); // the batches before the fault keep their answers
        sink->closed = was_closed;
        return false;
    }
    if (answers->is_list)
        g_string_append_printf(sink->text, "\n], \"rows\": %" PRId64 "}\n", answers->rows);
    return flush(sink, error) && (!sink->file || fluid_file_commit(sink->file, error));
}

static bool wants_pictures(void) {
    return g_strcmp0(options.format, "png") == 0;
}

static bool check_options(const Cli *cli, FluidError **error) {
    static const char *const formats[] = {"csv", "jsonl", "text", "png", NULL};
    if (options.format && !g_strv_contains(formats, options.format))
        return fluid_reject(error,
                            "--format: unknown format \"%s\" (expected csv, jsonl, text or png)",
                            options.format);
    if (!cli_read_count("--top", options.top, &options.top, error))
        return false;
    if (cli_import.labels && options.raw)
        return fluid_reject(error, "--labels names classes, and --raw decodes none; give one");
    if (options.top > 0 && options.raw)
        return fluid_reject(error, "--top names classes, and --raw decodes none; give one of them");
    if (g_strcmp0(options.output, "-") == 0)
        g_clear_pointer(&options.output, g_free);
    if (wants_pictures() && (!options.output || options.keep || options.top > 0))
        return fluid_reject(error,
                            "--format png writes a file for each picture, so it needs -o DIR, "
                            "and takes no --keep or --top");
    return !cli->json || !options.format || options.output ||
           fluid_reject(error, "--json and --format both ask for standard output; add -o FILE for "
                               "the predictions, or give one of them");
}

static void report(const Cli *cli, const Sink *sink, bool csv) {
    const int64_t non_finite = sink->answers.non_finite;
    if (non_finite > 0)
        fluid_note(cli->notes, "%s predicted numbers are infinite or NaN; look for extreme inputs",
                   cli_count(non_finite).text);
    if (!sink->file)
        return;
    const char *path = options.output;
    const char *format = options.format ? options.format
                         : csv          ? "csv"
                                        : "jsonl",
               *other = csv ? ".jsonl" : ".csv";
    if (!options.format && g_str_has_suffix(path, other))
        fluid_note(cli->notes, "%s holds %s; add --format %s to match its name", path, format,
                   other + 1);
    if (cli->json) {
        g_autoptr(json_t) summary = json_pack("{sI ss ss}", "rows", (json_int_t)sink->answers.rows,
                                              "output", path, "format", format);
        cli_print_json(summary);
    }
}

// --samples and --seed ask for random draws, and so for a temperature. With no file to read, the
// prompt of a text that depends on nothing else is then the empty one.
static bool read_generation(const Cli *cli, const FluidModel *model, FluidInferencerConfig *config,
                            FluidError **error) {
    FluidGenerateConfig *generate = &config->generate;
    if (!cli_read_search(generate, error) ||
        !cli_read_count("--samples", options.samples, &generate->samples, error))
        return false;
    if (options.seed != CLI_NOT_GIVEN && options.seed < 0)
        return fluid_reject(error, "--seed: %" PRId64 " is too small: the least is 0",
                            options.seed);
    config->seed = (uint64_t)MAX(options.seed, 0);
    if (!model->generation)
        generate->samples = 0; // they count rows or pictures
    const bool draws = generate->samples > 0 || (options.seed >= 0 && model->generation);
    generate->temperature = options.temperature == -INFINITY ? draws : options.temperature;
    generate->prompt =
        !options.prompt && generate->samples > 0 && cli->count == 1 ? "" : options.prompt;
    return true;
}

// Refuses a name that promises a format in which predictions are not written.
static bool check_extension(const char *path, FluidError **error) {
    static const char *const foreign[] = {".npy", ".npz", ".parquet", ".xlsx", NULL};
    g_autofree char *name = g_ascii_strdown(path, -1);
    const char *extension = strrchr(name, '.');
    if (!extension)
        return true;
    if (g_str_equal(extension, ".gz"))
        return fluid_reject(error, "-o: predictions are not compressed; pipe them to gzip instead");
    if (fluid_path_names_picture(path))
        return fluid_reject(error,
                            "-o: predictions are text; for pictures, give --format png -o DIR");
    return !g_strv_contains(foreign, extension) ||
           fluid_reject(
               error,
               "-o: predictions are text, and are not written as %s; name a .csv or .jsonl file",
               extension);
}

static bool check_output(const Cli *cli, const CliOutput *output, const FluidModelFile *file,
                         FluidError **error) {
    if (!options.output)
        return true;
    if (!wants_pictures() && !check_extension(options.output, error))
        return false;
    g_autoptr(json_t) rows = cli_describe_rows(cli, error);
    g_autoptr(json_t) inputs = rows ? json_pack("[O s O? s? s]", rows, file->path, file->parts,
                                                cli_import.labels, "/dev/stdin")
                                    : NULL;
    return rows && cli_output_check(output, inputs, error);
}

static FluidInferencer *open_model(const Cli *cli, const CliOutput *output, FluidError **error) {
    FluidInferencerConfig config = {
        .raw = options.raw,
        .fetches = (const char *const *)options.fetches,
        .allow_code = options.allow_code,
        .place = cli->place,
        .places = (const char *const *)cli->places,
        .threads = cli->threads,
        .notes = cli->notes ? *cli->notes : (FluidNotes){0},
    };
    g_autoptr(FluidModelFile) file =
        cli_load_model(cli, (FluidImportOptions){.classifies = options.top > 0}, error);
    if (!file || !check_output(cli, output, file, error) ||
        !read_generation(cli, file->model, &config, error))
        return NULL;
    return fluid_inferencer_of_file(file, &config, error);
}

// Whether there is nothing to read, because all that the outputs need is noise.
static bool draws_unaided(const Cli *cli, const FluidInferencer *inferencer) {
    const FluidModel *model = fluid_inferencer_model(inferencer);
    const char *const *feeds = fluid_inferencer_feeds(inferencer);
    for (const char *const *feed = feeds; *feed; feed++) {
        const FluidInput *input = fluid_inputs_find(model->inputs, *feed);
        if (!input || !g_str_equal(input->type, "noise"))
            return false;
    }
    return *feeds && cli->count == 1 && !model->generation;
}

static FluidStream *open_rows(const Cli *cli, const FluidInferencer *inferencer,
                              const char *const *keep, const CliOutput *output,
                              FluidError **error) {
    const FluidStreamRequest request = {.feeds = fluid_inferencer_feeds(inferencer),
                                        .keep = keep,
                                        .prompts = fluid_inferencer_reads_prompts(inferencer),
                                        .guard = &output->guard};
    const bool has_prompt = request.prompts && !*request.feeds;
    if (has_prompt && (cli->count > 1 || *keep)) {
        fluid_reject(
            error,
            "--prompt takes the place of rows, so there is no FILE to read or column to keep");
        return NULL;
    }
    const FluidModel *model = fluid_inferencer_model(inferencer);
    const bool is_unaided = draws_unaided(cli, inferencer);
    if (is_unaided && *keep) {
        fluid_reject(error, "--keep: the model reads only noise, so there is no column to keep");
        return NULL;
    }
    if (options.samples > 0 && !is_unaided && !model->generation && !wants_pictures()) {
        fluid_reject(error,
                     "--samples needs --format png, or a model that reads only noise, or one "
                     "whose spec has `generate`");
        return NULL;
    }
    return cli_open_rows(cli, model->inputs, request,
                         is_unaided ? MAX(options.samples, 1) : has_prompt, error);
}

static bool run(const Cli *cli, FluidError **error) {
    if (!check_options(cli, error))
        return false;
    g_auto(CliOutput) output =
        cli_output("-o", options.output, wants_pictures() ? cli_names_drawing : NULL);
    g_autoptr(FluidInferencer) inferencer = open_model(cli, &output, error);
    if (!inferencer)
        return false;

    g_autofree char *kept = options.keep ? g_strjoinv(",", options.keep) : g_strdup("");
    g_auto(GStrv) keep = cli_split_names(kept);
    g_autoptr(FluidStream) stream =
        open_rows(cli, inferencer, (const char *const *)keep, &output, error);
    if (!stream)
        return false;
    if (wants_pictures())
        return cli_draw(cli, inferencer, stream,
                        draws_unaided(cli, inferencer) ? 1 : MAX(options.samples, 1),
                        options.output, error);
    g_auto(Sink) sink = {.text = g_string_new(NULL)};
    sink.answers = (FluidAnswers){add_text, &sink, .is_list = cli->json && !options.output};
    const bool csv = options.format ? strcmp(options.format, "csv") == 0
                                    : fluid_stream_is_table(stream) && !sink.answers.is_list;
    const FluidPredictionOptions form = {csv, options.top, (const char *const *)keep,
                                         g_strcmp0(options.format, "text") == 0};
    g_autoptr(FluidPredictions) predictions = fluid_predictions_new(inferencer, form, error);
    if (!predictions || (options.output && !open_file(&sink, options.output, error)))
        return false;

    // So that the write fails, and says why.
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    if (csv)
        fluid_predictions_header(predictions, sink.text);
    if (predict(&sink, inferencer, predictions, stream, error))
        report(cli, &sink, csv);
    else if (sink.closed)
        g_clear_error(error);
    else
        return false;
    return true;
}

const CliCommand cli_infer = {
    .name = "infer",
    .usage = "MODEL [FILE|NAME=FILE|-]...",
    .summary = "Predict for each row of the input, in order",
    .examples = "fluidctl infer runs/penguins new.csv --keep id -o predictions.csv\n"
                "fluidctl infer runs/fashion image=t10k-images-idx3-ubyte.gz --top 3\n"
                "fluidctl infer runs/poet --prompt ROMEO: --temperature 0.8 --format text\n"
                "fluidctl infer runs/gan --format png -o samples --samples 64\n"
                "producer | fluidctl infer model.safetensors --input-format jsonl",
    .least = 1,
    .most = CLI_ANY_NUMBER,
    .shared = CLI_DEVICE | CLI_PLACES | CLI_BATCH_SIZE | CLI_JSON,
    .options = entries,
    .run = run,
};
