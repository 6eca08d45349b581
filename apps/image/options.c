#include "options.h"

#include "complain.h"
#include "digest.h"

#include <ctype.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_BLOCK_SIZE (80 * 1024)
#define MOST_THREADS 4096

static const char help[] =
    "Usage: keyward-image sign --key KEY --in FILE --out SIGNED\n"
    "                          [--hash HASH] [--block-size SIZE] [--threads N]\n"
    "       keyward-image verify --pubkey PEM --in SIGNED [--out FILE] [--threads N]\n"
    "       keyward-image inspect --in SIGNED [--json]\n\n"
    "Signs and verifies firmware and kernel images. Blocks are hashed on all cores, and the\n"
    "key is used once. `inspect` shows the header, and verifies nothing.\n\n"
    "Options:\n"
    "  --key KEY          An Ed25519, ECDSA or RSA private key: an ordinary one, or a Keyward\n"
    "                     key file with OPENSSL_CONF set\n"
    "  --pubkey PEM       The public key, or a certificate that has it\n"
    "  --in FILE          The input, which may also be given without --in\n"
    "  --out FILE         The signed image, or the payload once it has verified\n"
    "  --hash HASH        " KW_DIGEST_NAMES "\n"
    "                     (default: sha3-384)\n"
    "  --block-size SIZE  From 64 bytes to 16M, such as 4096 or 160K (default: 80K)\n"
    "  --threads N        Use at most N (default: one for each core)\n"
    "  --json             Print JSON\n\n"
    "Exits with 0 on success, 1 on failure or a bad image, and 2 on wrong usage.\n";

/* Each option is known by a letter, though only -h has a short form. */
static const struct option known[] = {
    {"key", required_argument, NULL, 'k'},     {"pubkey", required_argument, NULL, 'p'},
    {"in", required_argument, NULL, 'i'},      {"out", required_argument, NULL, 'o'},
    {"hash", required_argument, NULL, 'a'},    {"block-size", required_argument, NULL, 'b'},
    {"threads", required_argument, NULL, 't'}, {"json", no_argument, NULL, 'j'},
    {"help", no_argument, NULL, 'h'},          {0},
};

typedef struct command {
    const char *name;
    kw_image_command *run;
    const char *required;
    const char *optional;
} command;

static const command commands[] = {
    {"sign", kw_sign, "kio", "abt"},
    {"verify", kw_verify, "pi", "ot"},
    {"inspect", kw_inspect, "i", "j"},
    {0},
};

static bool show_help([[maybe_unused]] const kw_options *options)
{
    return fputs(help, stdout) != EOF;
}

static bool show_version([[maybe_unused]] const kw_options *options)
{
    return puts("keyward-image " KW_VERSION) != EOF;
}

static const char *name_of(int letter)
{
    const struct option *option = known;

    while (option->val != letter)
        option++;
    return option->name;
}

/* 0 unless it is a number, with a unit if those are allowed, of at most `highest`. */
static unsigned parse_number(const char *text, bool with_unit, unsigned highest)
{
    char *unit = NULL;
    unsigned long long number = strtoull(text, &unit, 10);
    unsigned shift = 0;

    if (with_unit && (strcasecmp(unit, "K") == 0 || strcasecmp(unit, "KiB") == 0))
        shift = 10;
    else if (with_unit && (strcasecmp(unit, "M") == 0 || strcasecmp(unit, "MiB") == 0))
        shift = 20;
    else if (unit[0] != '\0')
        return 0;
    return isdigit((unsigned char)text[0]) && number <= highest >> shift ? (unsigned)number << shift
                                                                         : 0;
}

static bool set(kw_options *options, int letter, const char *value)
{
    switch (letter) {
    case 'a':
        options->hash = kw_digest_named(value);
        return options->hash != 0 || kw_complain("--hash is '%s'; choose " KW_DIGEST_NAMES, value);
    case 'b':
        options->block_size = parse_number(value, true, KW_IMAGE_LARGEST_BLOCK);
        return options->block_size >= KW_IMAGE_SMALLEST_BLOCK ||
               kw_complain("--block-size is '%s'; give from 64 bytes to 16M, such as 80K", value);
    case 't':
        options->threads = parse_number(value, false, MOST_THREADS);
        return options->threads > 0 ||
               kw_complain("--threads is '%s'; give a number from 1 to %d", value, MOST_THREADS);
    case 'j':
        options->json = true;
        return true;
    default:
        *(letter == 'i' ? &options->in : letter == 'o' ? &options->out : &options->key) = value;
        return (value[0] != '\0' && value[0] != '-') ||
               kw_complain("--%s needs the name of a file, and not '%s'", name_of(letter), value);
    }
}

/* `given` has the letters so far. */
static bool take(const command *chosen, int letter, char *given, kw_options *options)
{
    if (strchr(chosen->required, letter) == NULL && strchr(chosen->optional, letter) == NULL)
        return kw_complain("%s has no --%s%s", chosen->name, name_of(letter),
                           letter == 'k' && chosen->run == kw_verify ? "; give --pubkey" : "");
    if (strchr(given, letter) != NULL)
        return kw_complain("--%s is given twice", name_of(letter));
    given[strlen(given)] = (char)letter;
    return set(options, letter, optarg);
}

static kw_image_command *parse_rest(const command *chosen, int argc, char **argv,
                                    kw_options *options)
{
    char given[sizeof(known) / sizeof(known[0])] = "";
    bool valid = true;

    /* With "-", an operand comes as option 1. With ":", the messages are ours. As in openssl, one
     * dash will do. */
    for (int letter; valid && (letter = getopt_long_only(argc, argv, "-:h", known, NULL)) != -1;) {
        if (letter == 'h')
            return show_help;
        if (letter == '?' || letter == ':')
            valid = kw_complain(letter == '?' ? "unknown option %s" : "%s needs a value",
                                argv[optind - 1]);
        else if (letter == 1 && options->in != NULL)
            valid = kw_complain("unexpected argument '%s'", optarg);
        else
            valid = take(chosen, letter == 1 ? 'i' : letter, given, options);
    }
    if (valid && optind < argc)
        valid = kw_complain("unexpected argument '%s'", argv[optind]);
    for (const char *letter = chosen->required; valid && *letter != '\0'; letter++)
        valid = strchr(given, *letter) != NULL ||
                kw_complain("%s needs --%s", chosen->name, name_of(*letter));
    return valid ? chosen->run : NULL;
}

kw_image_command *kw_options_parse(int argc, char **argv, kw_options *options)
{
    const char *name = argc > 1 ? argv[1] : "";

    *options = (kw_options){.hash = KW_IMAGE_SHA3_384, .block_size = DEFAULT_BLOCK_SIZE};
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0)
        return show_help;
    if (strcmp(name, "--version") == 0)
        return show_version;
    for (const command *each = commands; each->name != NULL; each++) {
        if (strcmp(each->name, name) == 0)
            return parse_rest(each, argc - 1, argv + 1, options);
    }
    kw_say("the first argument must be sign, verify or inspect");
    return NULL;
}
