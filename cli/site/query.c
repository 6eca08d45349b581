#include "site/query.h"

#include <ctype.h>
#include <string.h>

bool kw_query_next(const char **query, kw_span *written, char plain[KW_CLAUSE_SIZE])
{
    size_t size = 0;

    if (*query == NULL || **query == '\0')
        return false;
    const char *end = strchrnul(*query, ',');
    if (written != NULL)
        *written = (kw_span){(const uint8_t *)*query, (size_t)(end - *query)};
    for (const char *next = *query; next < end && size + 1 < KW_CLAUSE_SIZE; next++) {
        if (strchr(" \t\"'", *next) == NULL)
            plain[size++] = (char)tolower((unsigned char)*next);
    }
    plain[size] = '\0';
    *query = end + strspn(end, ",");
    return true;
}

/* A clause is [?|-]NAME, perhaps followed by a comparison. */
bool kw_query_is_about_provider(const char *clause)
{
    const char *name = clause + strspn(clause, "?-");
    size_t length = strcspn(name, "=!");

    return length == strlen("provider") && strncmp(name, "provider", length) == 0;
}
