/* lineage.h: the runs that a report draws: those asked for, and then the ones they branched from.
 */
#ifndef APT_REPORT_LINEAGE_H
#define APT_REPORT_LINEAGE_H

#include "report/history.h"

typedef LIST(struct history) history_list;

/* A parent that cannot be read, or no longer reaches the branch, is left out with a notice. *runs
 * starts zeroed, and each needs closing even after a failure. */
int lineage_read(struct arena *arena, name_list folders, history_list *runs, struct error *err);

#endif
