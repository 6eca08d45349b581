#include "options.h"

#include "complain.h"
#include "digest.h"

#include <ctype.h>
#include <errno.h>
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
    "       keyward-image inspect --in SIGNED [--json]\n"
    "       keyward-image bundle --key KEY --kernel FILE [--initrd FILE] [--dtb FILE]\n"
    "                            [--cmdline TEXT] [--version N] --out SIGNED\n"
    "                            [--firmware FILE] [--load-address ADDRESS]\n"
    "                            [--block-size SIZE] [--threads N]\n\n"
    "Signs and verifies firmware and kernel images. Blocks are hashed on all cores, and the\n"
    "key is used once. `inspect` shows the header, and verifies nothing. `bundle` signs all\n"
    "that a RISC-V machine boots, for example:\n"
    "  keyward-image bundle --key boot.key --kernel Image --cmdline quiet --out boot.bundle\n\n"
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
    "  --json             Print JSON\n"
    "  --kernel FILE      An uncompressed Linux Image\n"
    "  --initrd FILE      Its initramfs\n"
    "  --dtb FILE         A device tree for it, in place of the machine's\n"
    "  --cmdline TEXT     Its command line (default: empty)\n"
    "  --version N        A boot stage refuses a version below its minimum (default: 0)\n"
    "  --firmware FILE    OpenSBI, in a bundle for the first stage\n"
    "  --load-address ADDRESS\n"
    "                     Of the first part (default: 0x80400000, or 0x80100000 for firmware)\n\n"
    "Exits with 0 on success, 1 on failure or a bad image, and 2 on wrong usage.\n";

/* Each option is known by a letter, though only -h has a short form. */
static const struct option known[] = {
    {"firmware", required_argument, NULL, 'F'},
    {"kernel", required_argument, NULL, 'K'},
    {"initrd", required_argument, NULL, 'I'},
    {"dtb", required_argument, NULL, 'D'},
    {"cmdline", required_argument, NULL, 'C'},
    {"version", required_argument, NULL, 'V'},
    {"load-address", required_argument, NULL, 'L'},
    {"key", required_argument, NULL, 'k'},
    {"pubkey", required_argument, NULL, 'p'},
    {"in", required_argument, NULL, 'i'},
    {"out", required_argument, NULL, 'o'},
    {"hash", required_argument, NULL, 'a'},
    {"block-size", required_argument, NULL, 'b'},
    {"threads", required_argument, NULL, 't'},
    {"json", no_argument, NULL, 'j'},
    {"help", no_argument, NULL, 'h'},
    {0},
};

/* The other commands skip these first options, which would make their -k and -i ambiguous. */
#define BUNDLE_OPTIONS 7
#define PART_LETTERS "FKID"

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
    {"bundle", kw_make_bundle, "kKo", "FIDCVLbt"},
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

/* Decimal, or hexadecimal after 0x. */
static bool parse_wide_number(const char *text, uint64_t *number)
{
    char *end = NULL;

    errno = 0;
    *number = strtoull(text, &end, strncasecmp(text, "0x", 2) == 0 ? 16 : 10);
    return isdigit((unsigned char)text[0]) && errno == 0 && end[0] == '\0';
}

static const char **file_option(kw_options *options, int letter)
{
    if (strchr(PART_LETTERS, letter) != NULL)
        return &options->parts[strcspn(PART_LETTERS, (char[]){(char)letter, '\0'})];
    return letter == 'i' ? &options->in : letter == 'o' ? &options->out : &options->key;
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
    case 'C':
        options->cmdline = value;
        return kw_bundle_is_cmdline(value) ||
               kw_complain("--cmdline must be one line of at most %d printable ASCII characters",
                           KW_BUNDLE_LONGEST_CMDLINE);
    case 'V':
        return parse_wide_number(value, &options->version) ||
               kw_complain("--version is '%s'; give a whole number below 2^64, such as 7", value);
    case 'L':
        return (parse_wide_number(value, &options->load_address) && options->load_address != 0) ||
               kw_complain("--load-address is '%s'; give an address such as 0x80400000", value);
    default:
        *file_option(options, letter) = value;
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
    bool bundles = chosen->run == kw_make_bundle;
    const struct option *offered = bundles ? known : known + BUNDLE_OPTIONS;
    bool valid = true;

    /* With "-", an operand comes as option 1. With ":", the messages are ours. As in openssl, one
     * dash will do. */
    for (int letter;
         valid && (letter = getopt_long_only(argc, argv, "-:h", offered, NULL)) != -1;) {
        if (letter == 'h')
            return show_help;
        if (letter == '?' || letter == ':')
            valid = kw_complain(letter == '?' ? "unknown option %s" : "%s needs a value",
                                argv[optind - 1]);
        else if (letter == 1 && (bundles || options->in != NULL))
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

    *options =
        (kw_options){.hash = KW_IMAGE_SHA3_384, .block_size = DEFAULT_BLOCK_SIZE, .cmdline = ""};
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0)
        return show_help;
    if (strcmp(name, "--version") == 0)
        return show_version;
    for (const command *each = commands; each->name != NULL; each++) {
        if (strcmp(each->name, name) == 0)
            return parse_rest(each, argc - 1, argv + 1, options);
    }
    kw_say("the first argument must be sign, verify, inspect or bundle");
    return NULL;
}
