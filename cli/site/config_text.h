/* The text of a site's configs. Each function appends to `text`. */
#pragma once

#include "site/site.h"

kw_status kw_config_text_key_files(const kw_site *site, kw_buffer *text);
kw_status kw_config_text_all_keys(const kw_site *site, kw_buffer *text);
kw_status kw_config_text_keyd(const kw_site *site, kw_buffer *text);
kw_status kw_config_text_abstract_socket(const kw_site *site, kw_buffer *text);
kw_status kw_config_text_system(const kw_site *site, kw_buffer *text);

/* The lines that make `base`, the system's config, load the provider with the file `settings`. */
kw_status kw_config_text_activation(const CONF *base, const char *settings, kw_buffer *text);
