/* A command is a file that defines one of these, and a row of the table in main.c. */
#ifndef KW_CLI_COMMANDS_COMMAND_H
#define KW_CLI_COMMANDS_COMMAND_H

#include "arguments.h"
#include "invocation.h"

typedef struct kw_command {
    const char *name;
    const char *summary;
    const char *synopsis;
    const char *help;
    const char *operand; /* the name of its one operand, or NULL if it takes none */
    bool operand_is_optional;
    /* Bits of kw_option. Every command accepts --config, --help and --version. */
    unsigned required;
    unsigned optional;
    /* May be NULL. Looks at nothing but the arguments: a failure is wrong usage. */
    kw_status (*check)(const kw_arguments *arguments);
    kw_status (*run)(const kw_arguments *arguments, kw_invocation *invocation);
} kw_command;

extern const kw_command kw_command_doctor;
extern const kw_command kw_command_genkey;
extern const kw_command kw_command_genroot;
extern const kw_command kw_command_import;
extern const kw_command kw_command_init;
extern const kw_command kw_command_reseal;
extern const kw_command kw_command_show;
extern const kw_command kw_command_stats;
extern const kw_command kw_command_to_tss2;

#endif
