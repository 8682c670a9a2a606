// fluidctl report: one page, which needs nothing else, about one or several runs.
#include <string.h>

#include "cmd/overwrite.h"
#include "cmd/report/page.h"
#include "cmd/report/style.h"
#include "core/base/file.h"
#include "core/train/run_directory.h"

static char *output;
static gboolean allow_code, skips_data;

static const GOptionEntry entries[] = {
    {"output", 'o', 0, G_OPTION_ARG_FILENAME, &output, "Write the page to FILE, or - for stdout",
     "FILE"},
    {"no-data", 0, 0, G_OPTION_ARG_NONE, &skips_data,
     "Read no data, and so show no confusion matrix or residuals"},
    {"allow-code", 0, 0, G_OPTION_ARG_NONE, &allow_code,
     "Run the reader command or the Python code that a run holds"},
    {0},
};

// The policy forbids scripts and every request, should anything get past the escaping.
static void add_opening(GString *page, const GPtrArray *runs) {
    g_autofree char *title =
        runs->len == 1 ? cli_run_name(runs, 0) : g_strdup_printf("%u runs", runs->len);
    cli_html(page,
             "<!doctype html>\n<html lang='en'>\n<meta charset='utf-8'>\n"
             "<meta name='viewport' content='width=device-width, initial-scale=1'>\n"
             "<meta http-equiv='Content-Security-Policy' "
             "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
             "<title>%s</title>\n",
             title);
    g_string_append(page, "<style>\n" CLI_REPORT_STYLE "</style>\n");
    cli_html(page, "<h1>%s</h1>\n", title);
}

// A run is worth a report even where its data is not at hand.
static void add_model(const Cli *cli, GString *page, const GPtrArray *runs, guint index,
                      FluidDevice *device) {
    FluidReview *run = runs->pdata[index];
    g_autoptr(FluidError) error = NULL;
    if (!skips_data && !fluid_review_measure(run, device, cli->threads, allow_code, &error))
        fluid_note(cli->notes, "%s: no confusion matrix or residuals: %s", run->path,
                   error->message);
    g_autofree char *obstacle = error ? fluid_printable(error->message) : NULL;
    cli_html_model(page, runs, index, obstacle);
}

static bool check_output(const FluidReview *review, FluidError **error) {
    const FluidSpec *spec = review->spec;
    g_autofree char *events = g_build_filename(review->path, FLUID_EVENTS_NAME, NULL);
    g_autoptr(json_t) inputs =
        json_pack("[s? s? s? O?]", review->file->path, events, spec ? fluid_spec_path(spec) : NULL,
                  spec ? fluid_spec_section(spec, "data") : NULL);
    return cli_check_output("-o", output, inputs, error);
}

static bool run(const Cli *cli, FluidError **error) {
    if (!output)
        return fluid_reject(error, "say where the page goes, such as -o report.html");
    g_autoptr(GPtrArray) runs = g_ptr_array_new_with_free_func((GDestroyNotify)fluid_review_free);
    for (int i = 0; i < cli->count; i++) {
        FluidReview *review = fluid_review_open(cli->arguments[i], cli->notes, error);
        if (!review)
            return false;
        g_ptr_array_add(runs, review);
        if (!check_output(review, error))
            return false;
    }
    g_autoptr(FluidDevice) device = fluid_device_open(cli->place, cli->threads, error);
    if (!device)
        return false;
    g_autoptr(GString) page = g_string_new(NULL);
    add_opening(page, runs);
    cli_html_summary(page, runs);
    cli_html_curves(page, runs);
    cli_html_differences(page, runs);
    for (guint i = 0; i < runs->len; i++)
        add_model(cli, page, runs, i, device);
    g_string_append(page, "<footer>fluidctl " FLUID_VERSION "</footer>\n</html>\n");
    if (strcmp(output, "-") != 0)
        return fluid_file_write(output, page->str, page->len, error);
    fputs(page->str, stdout);
    return true;
}

const CliCommand cli_report = {
    .name = "report",
    .usage = "RUN... -o FILE",
    .summary = "Show the curves, mistakes and layers of runs in one HTML page",
    .examples = "fluidctl report runs/penguins -o report.html\n"
                "fluidctl report runs/* -o compare.html",
    .least = 1,
    .most = CLI_ANY_NUMBER,
    .shared = CLI_DEVICE,
    .options = entries,
    .run = run,
};
