/* The backends of the provider and the command. */
#include "backends/registry.h"

const kw_backend_methods *const kw_backend_registry[] = {
    &kw_inproc_methods,
    &kw_ipc_methods,
    &kw_private_keyd_methods,
#ifdef KW_WITH_SMM
    &kw_smm_methods,
#endif
    NULL,
};
