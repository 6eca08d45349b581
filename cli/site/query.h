/* The clauses of a property query; see property(7). */
#pragma once

#include "core/base/bytes.h"

#define KW_CLAUSE_SIZE 64

/*
 * Moves `query`, which may point to NULL, past one clause, or returns false at its end. `plain`
 * gets the clause in lower case, without spaces and quotes, cut to fit. `written` may be NULL.
 */
bool kw_query_next(const char **query, kw_span *written, char plain[KW_CLAUSE_SIZE]);

/* Takes a plain clause. */
bool kw_query_is_about_provider(const char *clause);
