#include "unit.h"

#include "core/base/clock.h"
#include "core/base/log.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#define AN_HOUR_MS 3600000

/* A log whose window will not end by itself, writing to a pipe. Returns the reading end. */
static int start(kw_log *log, const char *target)
{
    int ends[2];

    ck_assert_int_eq(pipe2(ends, O_NONBLOCK), 0);
    ck_assert_int_eq(dup2(ends[1], STDERR_FILENO), STDERR_FILENO);
    *log =
        (kw_log){.program = "test", .target = target, .window_start = kw_clock_now() + AN_HOUR_MS};
    return ends[0];
}

static const char *drain(int reader)
{
    static char text[4096];
    ssize_t size = read(reader, text, sizeof(text) - 1);

    text[size > 0 ? size : 0] = '\0';
    return text;
}

START_TEST(a_flood_is_cut_and_the_next_line_says_by_how_much)
{
    kw_log log;
    char line[16];
    int reader = start(&log, "stderr");

    for (int i = 0; i < 100; i++) {
        snprintf(line, sizeof(line), "%d", i);
        kw_log_write(&log, line);
    }
    ck_assert_str_eq(drain(reader), "test: 0\ntest: 1\ntest: 2\ntest: 3\ntest: 4\ntest: 5\n"
                                    "test: 6\ntest: 7\ntest: 8\ntest: 9\n");
    log.window_start = kw_clock_now() - AN_HOUR_MS;
    kw_log_write(&log, "later");
    kw_log_write(&log, "later");
    ck_assert_str_eq(drain(reader), "test: later [90 earlier lines left out]\n");
}
END_TEST

START_TEST(a_file_that_cannot_be_opened_falls_back_to_stderr_and_none_is_silent)
{
    kw_log log;
    int reader = start(&log, "/dev/null/log");

    kw_log_write(&log, "kept");
    log.target = "none";
    kw_log_write(&log, "dropped");
    ck_assert_str_eq(drain(reader), "test: kept\n");
}
END_TEST

START_TEST(a_pipe_without_a_reader_raises_no_signal)
{
    kw_log log;

    close(start(&log, "stderr"));
    kw_log_write(&log, "unheard");
    ck_assert_uint_eq(log.written, 1);
}
END_TEST

START_TEST(an_error_keeps_its_fields_apart_whatever_its_arguments_hold)
{
    const kw_error *error = kw_error_last();

    kw_error_set("cannot read %s" KW_FIX "choose", "a; b" KW_FIX "c");
    kw_error_append(" %s", "another");
    kw_error_name_backend("tpm");
    kw_error_prefix("%s", "key.pem");
    ck_assert_str_eq(error->backend, "tpm");
    ck_assert_str_eq(error->cause, "cannot read a; b?c");
    ck_assert_str_eq(error->fix, "choose another");
    ck_assert_str_eq(kw_error_message(),
                     "key.pem: backend tpm: cannot read a; b?c; choose another");
    kw_error_set("%s", "no; fix");
    ck_assert_str_eq(error->fix, "");
    ck_assert_str_eq(kw_error_message(), "no; fix");
}
END_TEST

void add_log_tests(TCase *tests)
{
    tcase_add_test(tests, an_error_keeps_its_fields_apart_whatever_its_arguments_hold);
    tcase_add_test(tests, a_flood_is_cut_and_the_next_line_says_by_how_much);
    tcase_add_test(tests, a_file_that_cannot_be_opened_falls_back_to_stderr_and_none_is_silent);
    tcase_add_test(tests, a_pipe_without_a_reader_raises_no_signal);
}
