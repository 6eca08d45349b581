#include "access.h"

#include "core/user.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static kw_status add(kw_access *access, const char *name)
{
    bool is_group = name[0] == '@';
    kw_buffer *list = is_group ? &access->groups : &access->users;
    id_t id = 0;
    kw_status status = is_group ? kw_group_find(name + 1, &id) : kw_user_find(name, &id);

    if (status != KW_OK)
        return kw_fail_within(status, "allow");
    kw_buffer_append(list, (kw_span){(const uint8_t *)&id, sizeof(id)});
    return kw_buffer_status(list);
}

kw_status kw_access_parse(const char *allow, kw_access *access)
{
    char *names = strdup(allow != NULL ? allow : "");
    char *rest = names;
    kw_status status = names != NULL ? KW_OK : kw_fail_memory();

    while (status == KW_OK && rest != NULL) {
        const char *name = strsep(&rest, ", \t");
        if (name[0] != '\0')
            status = add(access, name);
    }
    free(names);
    return status;
}

void kw_access_free(kw_access *access)
{
    kw_buffer_free(&access->users);
    kw_buffer_free(&access->groups);
}

static bool contains(const kw_buffer *list, id_t id)
{
    for (size_t at = 0; at < list->size; at += sizeof(id)) {
        if (memcmp(list->data + at, &id, sizeof(id)) == 0)
            return true;
    }
    return false;
}

static bool has_allowed_supplementary_group(const kw_access *access, int socket)
{
    socklen_t size = 0;
    bool found = false;

    if (access->groups.size == 0 ||
        getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) == 0 || errno != ERANGE)
        return false;
    gid_t *groups = malloc(size);
    if (groups != NULL && getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups, &size) == 0) {
        for (size_t i = 0; i < size / sizeof(gid_t); i++)
            found |= contains(&access->groups, groups[i]);
    }
    free(groups);
    return found;
}

kw_status kw_access_check(const kw_access *access, int socket, struct ucred *peer)
{
    char name[KW_USER_TEXT_SIZE];
    socklen_t size = sizeof(*peer);

    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, peer, &size) != 0)
        return kw_fail(KW_ERROR_DENIED, "cannot tell who is connecting: %m");
    if (peer->uid == 0 || peer->uid == geteuid() || contains(&access->users, peer->uid) ||
        contains(&access->groups, peer->gid) || has_allowed_supplementary_group(access, socket))
        return KW_OK;
    return kw_fail(KW_ERROR_DENIED,
                   "user %s (uid %u) is not allowed; add it to `allow` in keyd's config, and "
                   "restart keyd",
                   kw_user_name(peer->uid, name), peer->uid);
}
