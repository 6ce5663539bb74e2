/* Plans TABLESAMPLE stream.window(...), which is a sampling method in name only. */
#ifndef STREAM_WINDOW_PATH_H
#define STREAM_WINDOW_PATH_H

#include "nodes/pathnodes.h"

extern bool has_one_off_window(const RangeTblEntry *entry);
extern void check_one_off_window(const RangeTblEntry *entry);
extern void set_window_path(PlannerInfo *root, RelOptInfo *rel, const RangeTblEntry *entry);

#endif
