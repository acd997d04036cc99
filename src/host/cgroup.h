/* cgroup.h: the limits that Slurm, systemd or a container puts on this process, in version 1 or 2
 * of Linux's control groups. Both give INFINITY for none. `root` precedes /proc and /sys. */
#ifndef APT_HOST_CGROUP_H
#define APT_HOST_CGROUP_H

double cgroup_memory(const char *root); /* bytes */
double cgroup_cores(const char *root);

#endif
