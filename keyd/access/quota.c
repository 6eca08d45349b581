#include "access/quota.h"

#include "protocol/channel.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#define HIGHEST_LIMIT 10000000
/* Enough to fill an SMI. */
#define FEWEST_WORKERS 8

struct kw_account {
    LIST_ENTRY(kw_account) link;
    bool remote;
    char name[KW_USER_TEXT_SIZE];
    atomic_size_t used[KW_RESOURCE_COUNT];
    sem_t workers;
};

static struct {
    const char *what;
    kw_setting setting; /* KW_SETTING_COUNT if the limit is fixed */
    size_t limit;
} resources[KW_RESOURCE_COUNT] = {
    [KW_RESOURCE_CONNECTIONS] = {"connections", KW_SETTING_MAX_CONNECTIONS, 0},
    [KW_RESOURCE_KEYS] = {"loaded keys", KW_SETTING_MAX_KEYS, 0},
    [KW_RESOURCE_REQUESTS] = {"requests in flight", KW_SETTING_MAX_REQUESTS, 0},
    [KW_RESOURCE_GENERATIONS] = {"large keys being generated or imported",
                                 KW_SETTING_MAX_GENERATIONS, 0},
    [KW_RESOURCE_MEDIUM_BYTES] = {"bytes of messages in flight", KW_SETTING_COUNT,
                                  (size_t)4 * 1024 * 1024},
    [KW_RESOURCE_LARGE_BYTES] = {"bytes of large messages in flight", KW_SETTING_COUNT,
                                 2 * KW_MESSAGE_LIMIT},
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, kw_account) accounts = LIST_HEAD_INITIALIZER(accounts);
static unsigned workers_each;

kw_status kw_quota_configure(const kw_settings *settings, size_t capacity)
{
    long cores = sysconf(_SC_NPROCESSORS_ONLN);
    size_t *connections = &resources[KW_RESOURCE_CONNECTIONS].limit;
    kw_status status = KW_OK;

    workers_each = cores > FEWEST_WORKERS ? (unsigned)cores : FEWEST_WORKERS;
    for (size_t i = 0; status == KW_OK && i < KW_RESOURCE_COUNT; i++) {
        int limit = 0;

        if (resources[i].setting == KW_SETTING_COUNT)
            continue;
        status = kw_settings_get_number(settings, resources[i].setting, HIGHEST_LIMIT, &limit);
        resources[i].limit = (size_t)limit;
    }
    if (*connections > capacity - capacity / 4)
        *connections = capacity - capacity / 4;
    return status;
}

kw_status kw_account_take(kw_account *account, kw_resource resource, size_t amount)
{
    size_t limit = resources[resource].limit;
    kw_setting setting = resources[resource].setting;

    if (atomic_fetch_add(&account->used[resource], amount) + amount <= limit)
        return KW_OK;
    account->used[resource] -= amount;
    return kw_fail(KW_ERROR_LIMIT, "%s is at its limit of %zu %s" KW_FIX "try again later%s%s",
                   account->name, limit, resources[resource].what,
                   setting != KW_SETTING_COUNT ? ", or raise keyd's " : "",
                   setting != KW_SETTING_COUNT ? kw_setting_name(setting) : "");
}

void kw_account_give(kw_account *account, kw_resource resource, size_t amount)
{
    account->used[resource] -= amount;
}

size_t kw_account_used(const kw_account *account, kw_resource resource)
{
    return account->used[resource];
}

/* Needs the lock. */
static kw_account *find_or_add(const kw_peer *peer)
{
    kw_account *account = LIST_FIRST(&accounts);

    while (account != NULL &&
           (account->remote != peer->remote || strcmp(account->name, peer->name) != 0))
        account = LIST_NEXT(account, link);
    if (account != NULL)
        return account;
    account = calloc(1, sizeof(*account));
    if (account != NULL) {
        account->remote = peer->remote;
        memcpy(account->name, peer->name, sizeof(account->name));
        sem_init(&account->workers, 0, workers_each);
        LIST_INSERT_HEAD(&accounts, account, link);
    }
    return account;
}

kw_status kw_account_open(const kw_peer *peer, kw_account **account)
{
    pthread_mutex_lock(&lock);
    kw_account *found = find_or_add(peer);
    kw_status status =
        found != NULL ? kw_account_take(found, KW_RESOURCE_CONNECTIONS, 1) : kw_fail_memory();
    pthread_mutex_unlock(&lock);
    *account = status == KW_OK ? found : NULL;
    return status;
}

void kw_account_close(kw_account *account)
{
    if (account == NULL)
        return;
    pthread_mutex_lock(&lock);
    if (--account->used[KW_RESOURCE_CONNECTIONS] == 0) {
        LIST_REMOVE(account, link);
        sem_destroy(&account->workers);
        free(account);
    }
    pthread_mutex_unlock(&lock);
}

void kw_account_begin_work(kw_account *account)
{
    while (sem_wait(&account->workers) != 0)
        continue;
}

void kw_account_end_work(kw_account *account)
{
    sem_post(&account->workers);
}
