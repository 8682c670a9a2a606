// fluidctl train: trains or resumes a run, checks its requirements, and publishes its model.
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

#include "cmd/overwrite.h"
#include "cmd/progress.h"
#include "core/base/file.h"
#include "core/train/event_stream.h"
#include "core/train/ranks.h"
#include "core/train/recipe.h"
#include "core/train/require.h"

#define EXIT_ON_SIGNAL 128 // plus its number

static struct {
    char *out, *on_change, *events, *publish;
    char **requirements;
    gboolean fresh;
} given;

static const GOptionEntry options[] = {
    {"out", 0, 0, G_OPTION_ARG_FILENAME, &given.out,
     "The run's directory (default: runs/ and the spec's name)", "DIR"},
    {"fresh", 0, 0, G_OPTION_ARG_NONE, &given.fresh, "Start over rather than resume"},
    {"on-change", 0, 0, G_OPTION_ARG_STRING, &given.on_change,
     "If the spec or data has changed: error (default) or restart", "ACTION"},
    {"events", 0, 0, G_OPTION_ARG_FILENAME, &given.events,
     "Stream every event as a JSON line; - is stdout", "FILE"},
    {"require", 0, 0, G_OPTION_ARG_STRING_ARRAY, &given.requirements,
     "Exit 3 unless this holds, such as 'test.accuracy >= 0.9'", "EXPR"},
    {"publish", 0, 0, G_OPTION_ARG_FILENAME, &given.publish,
     "Copy the model here if every requirement holds", "FILE"},
    {0},
};

// Signals

static atomic_int interrupt; // the signal that asked training to end
static atomic_bool is_training;

// Until training starts there is nothing to save. A second Ctrl-C gives up the checkpoint, but not
// at once: wrappers such as timeout(1) deliver one signal twice.
static void on_signal(int number) {
    static _Atomic time_t first;
    const time_t now = time(NULL);
    int none = 0;
    if (!is_training || (number == SIGINT && first != 0 && now - first >= 2))
        _exit(EXIT_ON_SIGNAL + number);
    if (atomic_compare_exchange_strong(&interrupt, &none, number))
        first = now;
}

static void do_nothing(int number G_GNUC_UNUSED) {
}

static void handle_signals(void) {
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    // These make a write fail instead. Unlike SIG_IGN, a handler is not passed on to children.
    action.sa_handler = do_nothing;
    sigaction(SIGPIPE, &action, NULL);
    sigaction(SIGXFSZ, &action, NULL);
}

// Options

static bool read_policy(FluidResumePolicy *policy, FluidError **error) {
    const bool restarts = g_strcmp0(given.on_change, "restart") == 0;
    *policy = given.fresh ? FLUID_RESTART
              : restarts  ? FLUID_RESUME_OR_RESTART
                          : FLUID_RESUME_OR_REFUSE;
    return !given.on_change || restarts || g_str_equal(given.on_change, "error") ||
           fluid_reject(error, "--on-change: \"%s\" is neither error nor restart", given.on_change);
}

static bool check_paths(FluidError **error) {
    const char *const paths[][2] = {
        {"--out", given.out}, {"--events", given.events}, {"--publish", given.publish}};
    for (size_t i = 0; i < G_N_ELEMENTS(paths); i++)
        if (paths[i][1] && !*paths[i][1])
            return fluid_reject(error, "%s: the path is empty", paths[i][0]);
    return !given.publish ||
           !(g_str_has_suffix(given.publish, "/") ||
             g_file_test(given.publish, G_FILE_TEST_IS_DIR)) ||
           fluid_reject(error, "--publish: %s is a directory; name the file to write",
                        given.publish);
}

static char *default_directory(const char *spec_path) {
    g_autofree char *stem = g_path_get_basename(spec_path);
    char *dot = strrchr(stem, '.');
    if (dot && dot > stem + strspn(stem, "."))
        *dot = '\0';
    return g_build_filename("runs", stem, NULL);
}

static GPtrArray *parse_requirements(const FluidJob *job, FluidError **error) {
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    for (char **name = job->metrics; *name; name++)
        g_strv_builder_add(builder, *name);
    g_strv_builder_add(builder, "epochs");
    g_strv_builder_add(builder, "steps");
    g_strv_builder_add(builder, "samples_per_sec");
    g_auto(GStrv) names = g_strv_builder_end(builder);
    return fluid_requirements_parse((const char *const *)given.requirements,
                                    (const char *const *)names, error);
}

static bool check_outputs(const FluidSpec *spec, FluidError **error) {
    g_autoptr(json_t) inputs =
        json_pack("[s O? o]", fluid_spec_path(spec), fluid_spec_section(spec, "data"),
                  fluid_recipe_layer_files(spec));
    return cli_check_output("--events", given.events, inputs, error) &&
           cli_check_output("--publish", given.publish, inputs, error);
}

static bool streams_to_stdout(void) {
    return g_strcmp0(given.events, "-") == 0;
}

// Whether `path` is the run's own file `own`, which need not exist yet.
static bool is_own_file(const FluidRun *run, const char *path, const char *own) {
    g_autofree char *name = g_path_get_basename(path), *own_name = g_path_get_basename(own);
    g_autofree char *parent = g_path_get_dirname(path);
    g_autofree char *absolute = realpath(parent, NULL);
    return g_str_equal(name, own_name) && g_strcmp0(absolute, run->directory->absolute) == 0;
}

// A file goes on where it was when the run resumes, and starts empty when the run does.
static bool stream_events(FluidRun *run, FluidError **error) {
    if (!given.events)
        return true;
    if (is_own_file(run, given.events, run->directory->events))
        return fluid_reject(error, "--events: %s is the run's own log; name another file",
                            given.events);
    if (is_own_file(run, given.events, run->directory->model))
        return fluid_reject(error, "--events: %s is the run's model; name another file",
                            given.events);
    const int flags =
        O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | (run->start.checkpoint.archive ? 0 : O_TRUNC);
    const int descriptor = streams_to_stdout() ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0)
                                               : open(given.events, flags, 0666);
    const char *name = streams_to_stdout() ? "standard output" : given.events;
    if (descriptor < 0)
        return fluid_fail_errno(error, FLUID_ERROR_SYSTEM, "--events: cannot open %s", name);
    fluid_run_observe(run, fluid_event_stream_new(descriptor, name));
    return true;
}

// The outcome

static void print_metrics(const json_t *summary) {
    static const char *const splits[] = {"train", "validation", "test"};
    json_t *train = json_object_get(summary, "train"), *value;
    const char *name;
    g_autoptr(GString) titles = g_string_new(" ");
    json_object_foreach (train, name, value)
        g_string_append_printf(titles, "\t>%s", name);
    g_autoptr(CliTable) table = cli_table_new(titles->str);
    for (size_t i = 0; i < G_N_ELEMENTS(splits); i++) {
        const json_t *values = json_object_get(summary, splits[i]);
        if (!values)
            continue;
        cli_table_cell(table, "%s", splits[i]);
        json_object_foreach (train, name, value)
            cli_table_cell(table, "%s", cli_metric(json_object_get(values, name)).text);
    }
    cli_table_print(table, 2);
}

static void print_path(const char *title, const char *path) {
    g_autofree char *shown = fluid_printable(path);
    printf("%s %s%s%s\n", title, cli_style(stdout, CLI_BOLD), shown, cli_style(stdout, CLI_PLAIN));
}

static void print_summary(const json_t *summary) {
    const char *reason = fluid_get_string(summary, "stop_reason");
    const int64_t epochs = fluid_get_integer(summary, "epochs");
    const int64_t steps = fluid_get_integer(summary, "steps");
    printf("%s%s%s after %s epoch%s (%s step%s) in %s, at %s samples/s\n",
           cli_style(stdout, CLI_GREEN),
           g_str_equal(reason, "completed") ? "Finished"
           : g_str_equal(reason, "handler") ? "Stopped by a handler"
                                            : "Stopped early",
           cli_style(stdout, CLI_PLAIN), cli_count(epochs).text, fluid_plural(epochs),
           cli_count(steps).text, fluid_plural(steps),
           cli_duration(fluid_get_real(summary, "seconds")).text,
           cli_rate(fluid_get_real(summary, "samples_per_sec")).text);
    if (json_object_get(summary, "best_epoch"))
        printf("The model is that of the best epoch, %s\n",
               cli_count(fluid_get_integer(summary, "best_epoch")).text);
    print_metrics(summary);
    print_path("Model:", fluid_get_string(summary, "model"));
}

static bool publish(const char *model, FluidError **error) {
    g_autofree char *directory = g_path_get_dirname(given.publish);
    if (!fluid_directory_make(directory, error))
        return false;
    fluid_directory_sweep(directory);
    return fluid_file_copy(model, given.publish, error);
}

static bool conclude(const Cli *cli, const json_t *summary, const GPtrArray *requirements,
                     FluidError **error) {
    const char *model = fluid_get_string(summary, "model");
    const bool for_people = model && !cli->json && !streams_to_stdout();
    if (cli->json)
        cli_print_json(summary);
    if (for_people)
        print_summary(summary);
    if (!model)
        return fluid_fail(
            error, EXIT_ON_SIGNAL + interrupt,
            "Interrupted after step %" G_GINT64_FORMAT ", and saved. The same command%s resumes.",
            fluid_get_integer(summary, "steps"), given.fresh ? " without --fresh" : "");
    if (!fluid_requirements_check(requirements, summary, error) ||
        (given.publish && !publish(model, error)))
        return false;
    if (for_people && given.publish)
        print_path("Published:", given.publish);
    return true;
}

static void erase_bar(void *context G_GNUC_UNUSED) {
    cli_progress_erase();
}

static void print_note(void *context G_GNUC_UNUSED, const char *line) {
    cli_progress_erase();
    cli_print_message(CLI_YELLOW, line);
}

static bool train(const Cli *cli, FluidError **error) {
    static const FluidNotes notes = {print_note};
    handle_signals();
    g_autofree char *directory =
        given.out ? g_strdup(given.out) : default_directory(cli->arguments[0]);
    FluidRunOptions run_options = {
        .directory = directory,
        .place = cli->place,
        .threads = cli->threads,
        .interrupt = &interrupt,
        .before_command = erase_bar,
        .notes = &notes,
    };
    if (!fluid_world_join(&run_options.world, error))
        return false;
    g_autoptr(FluidSpec) spec = check_paths(error) && read_policy(&run_options.policy, error)
                                    ? cli_load_spec(cli, error)
                                    : NULL;
    g_autoptr(FluidRun) run = fluid_ranks_agree(run_options.world, error)
                                  ? fluid_run_open(spec, &run_options, error)
                                  : NULL;
    if (run && fluid_run_is_follower(run)) {
        is_training = true;
        return fluid_ranks_follow(run_options.world, run->job, run->trainer, error);
    }
    g_autoptr(GPtrArray) requirements = run ? parse_requirements(run->job, error) : NULL;
    if (!requirements || !check_outputs(spec, error) || !stream_events(run, error))
        return false;
    if (!cli->quiet)
        fluid_run_observe(run, cli_progress_new(run));
    is_training = true;
    g_autoptr(json_t) summary = fluid_run_train(run, error);
    return summary && conclude(cli, summary, requirements, error);
}

const CliCommand cli_train = {
    .name = "train",
    .usage = "SPEC",
    .summary = "Train a model, or resume its run",
    .examples = "fluidctl train model.yaml\n"
                "fluidctl train model.yaml --set trainer.num_epochs=50\n"
                "fluidctl train model.yaml --on-change restart \\\n"
                "    --require 'test.accuracy >= 0.9' --publish live/model.safetensors",
    .least = 1,
    .most = 1,
    .shared = CLI_SET | CLI_DEVICE | CLI_BATCH_SIZE | CLI_JSON,
    .options = options,
    .run = train,
};
