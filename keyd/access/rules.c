#include "access/rules.h"

#include "core/base/file.h"

#include <ctype.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PREFIX "sha256:"

struct kw_rules {
    kw_buffer users; /* arrays of id_t */
    kw_buffer groups;
    kw_buffer names;   /* of certificates, each with its terminator */
    kw_buffer revoked; /* a sorted array of kw_fingerprint */
};

/* Without the preference, a busy keyd would never reload. */
static pthread_rwlock_t lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static kw_rules *in_force;

static kw_status add_local(kw_rules *rules, const char *name)
{
    bool is_group = name[0] == '@';
    kw_buffer *list = is_group ? &rules->groups : &rules->users;
    id_t id = 0;
    kw_status status = is_group ? kw_group_find(name + 1, &id) : kw_user_find(name, &id);

    if (status != KW_OK)
        return kw_fail_within(status, "allow");
    kw_buffer_append(list, (kw_span){(const uint8_t *)&id, sizeof(id)});
    return kw_buffer_status(list);
}

static kw_status add_remote(kw_rules *rules, const char *name)
{
    kw_buffer_append(&rules->names, (kw_span){(const uint8_t *)name, strlen(name) + 1});
    return kw_buffer_status(&rules->names);
}

static char *trim(char *text)
{
    size_t length = strlen(text);

    while (length > 0 && isspace((unsigned char)text[length - 1]))
        text[--length] = '\0';
    return text + strspn(text, " \t");
}

static kw_status add_each(kw_rules *rules, const char *list, const char *separators,
                          kw_status (*add)(kw_rules *, const char *))
{
    char *copy = strdup(list != NULL ? list : "");
    char *rest = copy;
    kw_status status = copy != NULL ? KW_OK : kw_fail_memory();

    while (status == KW_OK && rest != NULL) {
        const char *name = trim(strsep(&rest, separators));
        if (name[0] != '\0')
            status = add(rules, name);
    }
    free(copy);
    return status;
}

static bool add_revoked(kw_rules *rules, char *line)
{
    kw_fingerprint fingerprint;
    size_t size = 0;

    if (strncmp(line, KW_BYTE_ORDER_MARK, strlen(KW_BYTE_ORDER_MARK)) == 0)
        line += strlen(KW_BYTE_ORDER_MARK);
    line[strcspn(line, "#")] = '\0';
    const char *text = trim(line);
    if (text[0] == '\0')
        return true;
    if (strncasecmp(text, PREFIX, strlen(PREFIX)) == 0)
        text += strlen(PREFIX);
    if (OPENSSL_hexstr2buf_ex(fingerprint.bytes, sizeof(fingerprint), &size, text, ':') != 1 ||
        size != sizeof(fingerprint))
        return false;
    kw_buffer_append(&rules->revoked, (kw_span){fingerprint.bytes, size});
    return true;
}

static int compare(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(kw_fingerprint));
}

static kw_status read_revoked(kw_rules *rules, const char *path)
{
    FILE *file = fopen(path, "re");
    char *line = NULL;
    size_t capacity = 0;
    kw_status status = KW_OK;

    if (file == NULL)
        return kw_fail(KW_ERROR_CONFIG, "revoked: cannot read %s: %m", path);
    for (size_t number = 1; status == KW_OK; number++) {
        ssize_t length = getline(&line, &capacity, file);
        if (length < 0)
            break;
        if (strlen(line) != (size_t)length || strcspn(line, "\r") + 2 < (size_t)length)
            status = kw_fail(KW_ERROR_CONFIG,
                             "%s: line %zu holds a zero byte or a lone carriage return" KW_FIX
                             "save the file as UTF-8, with LF or CRLF line ends",
                             path, number);
        else if (!add_revoked(rules, line))
            status = kw_fail(KW_ERROR_CONFIG,
                             "%s: line %zu is not a fingerprint as `keyward show` prints it", path,
                             number);
    }
    if (status == KW_OK && !feof(file))
        status = kw_fail(KW_ERROR_CONFIG, "revoked: cannot read %s: %m", path);
    free(line);
    fclose(file);
    if (rules->revoked.size > 0)
        qsort(rules->revoked.data, rules->revoked.size / sizeof(kw_fingerprint),
              sizeof(kw_fingerprint), compare);
    return status == KW_OK ? kw_buffer_status(&rules->revoked) : status;
}

kw_status kw_rules_read(const kw_settings *settings, kw_rules **rules)
{
    const char *revoked = kw_settings_get(settings, KW_SETTING_REVOKED);

    *rules = calloc(1, sizeof(**rules));
    if (*rules == NULL)
        return kw_fail_memory();
    kw_status status =
        add_each(*rules, kw_settings_get(settings, KW_SETTING_ALLOW), ", \t", add_local);
    if (status == KW_OK)
        status = add_each(*rules, kw_settings_get(settings, KW_SETTING_TLS_ALLOW), ",", add_remote);
    if (status == KW_OK && revoked != NULL)
        status = read_revoked(*rules, revoked);
    if (status != KW_OK) {
        kw_rules_free(*rules);
        *rules = NULL;
    }
    return status;
}

void kw_rules_free(kw_rules *rules)
{
    if (rules == NULL)
        return;
    kw_buffer_free(&rules->users);
    kw_buffer_free(&rules->groups);
    kw_buffer_free(&rules->names);
    kw_buffer_free(&rules->revoked);
    free(rules);
}

static bool is_revoked(const kw_rules *rules, const kw_fingerprint *fingerprint)
{
    return rules != NULL && rules->revoked.size > 0 &&
           bsearch(fingerprint, rules->revoked.data, rules->revoked.size / sizeof(*fingerprint),
                   sizeof(*fingerprint), compare) != NULL;
}

size_t kw_rules_count_revoked(const kw_rules *rules, const kw_rules *except)
{
    const kw_fingerprint *list = (const kw_fingerprint *)rules->revoked.data;
    size_t count = 0;

    for (size_t i = 0; i < rules->revoked.size / sizeof(*list); i++)
        count += (i == 0 || compare(&list[i - 1], &list[i]) != 0) && !is_revoked(except, &list[i]);
    return count;
}

void kw_rules_enforce(kw_rules *rules)
{
    pthread_rwlock_wrlock(&lock);
    kw_rules *old = in_force;
    in_force = rules;
    pthread_rwlock_unlock(&lock);
    kw_rules_free(old);
}

static bool admits_local(const kw_rules *rules, const kw_peer *peer)
{
    const id_t *users = (const id_t *)rules->users.data;
    const id_t *groups = (const id_t *)rules->groups.data;
    bool found = false;

    for (size_t i = 0; i < rules->users.size / sizeof(id_t); i++)
        found |= users[i] == peer->credentials.uid;
    for (size_t i = 0; i < rules->groups.size / sizeof(id_t); i++)
        found |= kw_peer_in_group(peer, groups[i]);
    return found;
}

static bool admits_remote(const kw_rules *rules, const kw_peer *peer)
{
    const char *names = (const char *)rules->names.data;

    for (size_t at = 0; at < rules->names.size; at += strlen(names + at) + 1) {
        if (strcmp(names + at, peer->name) == 0)
            return true;
    }
    return false;
}

static kw_status check_peer(const kw_peer *peer)
{
    if (kw_peer_is_privileged(peer))
        return KW_OK;
    pthread_rwlock_rdlock(&lock);
    bool admitted =
        in_force != NULL && (peer->remote ? admits_remote : admits_local)(in_force, peer);
    pthread_rwlock_unlock(&lock);
    if (admitted)
        return KW_OK;
    if (peer->remote)
        return kw_fail(KW_ERROR_DENIED,
                       "the certificate '%s' is not allowed" KW_FIX
                       "add it to `tls_allow` in keyd's config, and send keyd SIGHUP",
                       peer->name);
    return kw_fail(KW_ERROR_DENIED,
                   "user %s (uid %u) is not allowed" KW_FIX
                   "add it to `allow` in keyd's config, and send keyd SIGHUP",
                   peer->name, peer->credentials.uid);
}

kw_status kw_rules_check_peer(const kw_peer *peer)
{
    kw_status status = check_peer(peer);

    return status == KW_OK && peer->origin != NULL ? check_peer(peer->origin) : status;
}

kw_status kw_rules_check_key(const kw_fingerprint *fingerprint)
{
    char hex[2 * sizeof(*fingerprint) + 1];

    pthread_rwlock_rdlock(&lock);
    bool revoked = is_revoked(in_force, fingerprint);
    pthread_rwlock_unlock(&lock);
    if (!revoked)
        return KW_OK;
    return kw_fail(
        KW_ERROR_DENIED, "the key " PREFIX "%s is revoked" KW_FIX "replace it with a new one",
        kw_span_hex((kw_span){fingerprint->bytes, sizeof(*fingerprint)}, hex, sizeof(hex)));
}
