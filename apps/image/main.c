/* keyward-image. It uses libcrypto's public API alone, and so any backend or an ordinary key. */
#include "complain.h"
#include "options.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#define EXIT_USAGE 2

int main(int argc, char **argv)
{
    kw_options options;
    kw_image_command *command = kw_options_parse(argc, argv, &options);

    if (command == NULL) {
        fputs("Try `keyward-image --help`.\n", stderr);
        return EXIT_USAGE;
    }
    /* These are then errors like any other. */
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    bool done = command(&options);
    /* Status 1 promises that no output was left, so a lost line about one is no failure. */
    if (fflush(stdout) != 0 && options.out == NULL)
        done = kw_complain("cannot write to standard output: %m");
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
