/* The text of a site's three configs. Each function appends to `text`. */
#pragma once

#include "site/site.h"

kw_status kw_config_text_key_files(const kw_site *site, kw_buffer *text);
kw_status kw_config_text_all_keys(const kw_site *site, kw_buffer *text);
kw_status kw_config_text_keyd(const kw_site *site, kw_buffer *text);
kw_status kw_config_text_abstract_socket(const kw_site *site, kw_buffer *text);
