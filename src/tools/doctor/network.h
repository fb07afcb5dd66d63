/* The doctor's findings on the network. */
#ifndef TL_TOOLS_DOCTOR_NETWORK_H
#define TL_TOOLS_DOCTOR_NETWORK_H

#include "tools/doctor/findings.h"

/* `url` may be NULL. */
void tl_examine_network(const tl_finding_log *findings, const char *url);

#endif
