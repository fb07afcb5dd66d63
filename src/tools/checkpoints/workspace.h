/* The hidden folder in which a step is built, and into which old ones are moved to be removed. So a
 * step's own name comes and goes in one rename. Only a local folder has one. */
#ifndef TL_TOOLS_CHECKPOINTS_WORKSPACE_H
#define TL_TOOLS_CHECKPOINTS_WORKSPACE_H

#include "save/sink/lock.h"

/* It must not move while it is open. */
typedef struct tl_workspace {
    tl_path path; /* Empty unless it is open. */
    tl_lock lock;
    unsigned removed;
} tl_workspace;

/* Makes the parent if it is missing, and removes the workspaces of killed saves from it. */
tl_status tl_workspace_open(tl_workspace *workspace, const char *parent, tl_error *error);

/* Removes it with all that it holds. */
void tl_workspace_close(tl_workspace *workspace);

/* Takes a folder out of sight, and then removes it. Returns false, having changed nothing, if the
 * folder cannot be renamed. */
bool tl_workspace_remove(tl_workspace *workspace, const char *folder);

#endif
