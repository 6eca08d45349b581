#include "print/json.h"

#include <stdbool.h>
#include <stdio.h>

static bool failed;

static json_object *add(json_object *parent, const char *name, json_object *value)
{
    if (parent != NULL && (name != NULL ? json_object_object_add(parent, name, value)
                                        : json_object_array_add(parent, value)) == 0)
        return value;
    failed = true;
    json_object_put(value);
    return NULL;
}

json_object *kw_json_add(json_object *parent, const char *name, json_object *value)
{
    failed = failed || value == NULL;
    return add(parent, name, value);
}

void kw_json_add_text(json_object *parent, const char *name, const char *text)
{
    if (text != NULL)
        kw_json_add(parent, name, json_object_new_string(text));
    else
        add(parent, name, NULL);
}

kw_status kw_json_print(json_object *document, int layout)
{
    const char *text = json_object_to_json_string_ext(document, layout | JSON_C_TO_STRING_SPACED |
                                                                    JSON_C_TO_STRING_NOSLASHESCAPE);
    bool whole = !failed && document != NULL && text != NULL;

    if (whole)
        puts(text);
    json_object_put(document);
    return whole ? KW_OK : kw_fail_memory();
}
