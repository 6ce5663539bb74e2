/* A worker's life on a hot standby. */
#ifndef STREAM_FOLLOWER_H
#define STREAM_FOLLOWER_H

/* For the whole life of the process, whereas recovery may end at any moment. */
extern bool is_follower;

/* Returns once the server has been promoted. */
extern void follower_run(void);

#endif
