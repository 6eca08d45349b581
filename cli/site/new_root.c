#include "site/new_root.h"

#include "core/keyfile/root.h"

kw_status kw_new_root_write(const char *role, const kw_output *output, kw_holder *holder)
{
    kw_root root = {0};
    kw_buffer text = {0};

    kw_status status = kw_root_generate(role, &root);
    if (status == KW_OK)
        status = kw_root_to_pem(&root, &text);
    if (status == KW_OK)
        status = kw_output_write(output, kw_buffer_span(&text));
    *holder = root.holder;
    kw_buffer_free(&text);
    kw_root_wipe(&root);
    return status;
}
