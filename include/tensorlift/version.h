/* The version of these headers, and of the library in use. */
#ifndef TENSORLIFT_VERSION_H
#define TENSORLIFT_VERSION_H

#ifdef __cplusplus
extern "C" {
#endif

#define TL_VERSION "1.1.0"

/* Returns a static string in the form of TL_VERSION. */
const char *tl_version(void);

#ifdef __cplusplus
}
#endif

#endif
