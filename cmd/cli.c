#include "cmd/cli.h"

#include <string.h>
#include <unistd.h>

void cli_print_json(const json_t *value) {
    const size_t layout = isatty(STDOUT_FILENO) ? JSON_INDENT(2) : 0;
    json_dumpf(value, stdout, layout | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    putchar('\n');
}

const char *cli_style(FILE *stream, CliStyle style) {
    static const char *const escapes[] = {
        [CLI_PLAIN] = "\033[0m", [CLI_BOLD] = "\033[1m",   [CLI_DIM] = "\033[2m",
        [CLI_RED] = "\033[31m",  [CLI_GREEN] = "\033[32m", [CLI_YELLOW] = "\033[33m",
        [CLI_CYAN] = "\033[36m",
    };
    const char *no_color = g_getenv("NO_COLOR");
    const bool refused = (no_color && *no_color) || g_strcmp0(g_getenv("TERM"), "dumb") == 0;
    return !refused && isatty(fileno(stream)) ? escapes[style] : "";
}

void cli_print_message(CliStyle style, const char *message) {
    g_auto(GStrv) lines = g_strsplit(message, "\n", -1);
    for (char **line = lines; *line; line++) {
        g_autofree char *shown = fluid_printable(*line);
        fprintf(stderr, "%s%s%s\n", cli_style(stderr, style), shown, cli_style(stderr, CLI_PLAIN));
    }
}

CliText cli_count(int64_t count) {
    char digits[24];
    const int length = g_snprintf(digits, sizeof digits, "%" G_GINT64_FORMAT, count);
    CliText result = {0};
    char *end = result.text;
    for (int i = 0; i < length; i++) {
        if (i > 0 && digits[i - 1] != '-' && (length - i) % 3 == 0)
            *end++ = ',';
        *end++ = digits[i];
    }
    return result;
}

CliText cli_bytes(size_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double amount = (double)bytes;
    int unit = 0;
    while (amount >= 1024) {
        amount /= 1024;
        unit++;
    }
    CliText result;
    g_snprintf(result.text, sizeof result.text, "%.*f %s", unit > 0, amount, units[unit]);
    return result;
}

struct CliTable {
    guint columns;
    bool has_heading;
    bool *to_the_right; // for each column
    size_t *widths;     // likewise
    GPtrArray *cells;   // row by row, the titles first
};

// The columns that `text` takes on a terminal.
static size_t text_width(const char *text) {
    size_t width = 0;
    for (const char *at = text; *at; at = g_utf8_next_char(at)) {
        const gunichar character = g_utf8_get_char(at);
        if (!g_unichar_iszerowidth(character))
            width += g_unichar_iswide(character) ? 2 : 1;
    }
    return width;
}

CliTable *cli_table_new(const char *titles) {
    g_auto(GStrv) names = g_strsplit(titles, "\t", -1);
    CliTable *table = g_new0(CliTable, 1);
    table->columns = MAX(g_strv_length(names), 1);
    table->to_the_right = g_new0(bool, table->columns);
    table->widths = g_new0(size_t, table->columns);
    table->cells = g_ptr_array_new_with_free_func(g_free);
    for (guint column = 0; column < table->columns; column++) {
        const char *title = names[column] ? names[column] : "";
        table->to_the_right[column] = title[0] == '>';
        title += title[0] == '>';
        table->has_heading |= title[0] != '\0';
        cli_table_cell(table, "%s", title);
    }
    return table;
}

void cli_table_free(CliTable *table) {
    g_ptr_array_unref(table->cells);
    g_free(table->to_the_right);
    g_free(table->widths);
    g_free(table);
}

void cli_table_cell(CliTable *table, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    char *cell = fluid_printable(text);
    size_t *width = &table->widths[table->cells->len % table->columns];
    *width = MAX(*width, text_width(cell));
    g_ptr_array_add(table->cells, cell);
}

void cli_table_print(const CliTable *table, int indent) {
    g_autoptr(GString) line = g_string_new(NULL);
    for (guint i = table->has_heading ? 0 : table->columns; i < table->cells->len; i++) {
        const guint column = i % table->columns;
        const char *cell = table->cells->pdata[i];
        const int padding = (int)(table->widths[column] - text_width(cell));
        const int before = table->to_the_right[column] ? padding : 0;
        g_string_append_printf(line, "%*s%s%*s", before, "", cell, padding - before + 2, "");
        if (column + 1 < table->columns && i + 1 < table->cells->len)
            continue;
        const bool heading = i < table->columns;
        printf("%*s%s%s%s\n", indent, "", heading ? cli_style(stdout, CLI_DIM) : "",
               g_strchomp(line->str), heading ? cli_style(stdout, CLI_PLAIN) : "");
        g_string_truncate(line, 0);
    }
}

void cli_print_heading(const char *title) {
    printf("\n%s%s%s\n", cli_style(stdout, CLI_BOLD), title, cli_style(stdout, CLI_PLAIN));
}
