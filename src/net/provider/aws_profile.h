/* A profile in AWS's two files, and the credentials that it holds or has a command print. */
#ifndef TL_NET_PROVIDER_AWS_PROFILE_H
#define TL_NET_PROVIDER_AWS_PROFILE_H

#include "net/provider/provider.h"
#include "os/path.h"

/* Where a profile is, as the environment said once. */
typedef struct tl_aws_files {
    char profile[256];
    bool is_named; /* It is not the default one. */
    tl_path credentials;
    tl_path config;
} tl_aws_files;

typedef enum tl_aws_setting {
    TL_AWS_KEY,
    TL_AWS_SECRET,
    TL_AWS_TOKEN,
    TL_AWS_PROCESS,
    TL_AWS_REGION,
    TL_AWS_ENDPOINT,
    TL_AWS_SETTING_COUNT
} tl_aws_setting;

/* A setting that is absent is NULL. */
typedef struct tl_aws_profile {
    char *settings[TL_AWS_SETTING_COUNT];
} tl_aws_profile;

void tl_aws_files_locate(tl_aws_files *files);

/* A file that cannot be read has nothing to add. Free the profile after a failure too. */
tl_status tl_aws_profile_read(tl_aws_profile *profile, const tl_aws_files *files, tl_error *error);
void tl_aws_profile_free(tl_aws_profile *profile);

/* Reads the files again, since something may be keeping them up to date. */
tl_status tl_aws_find_credentials(const tl_aws_files *files, tl_credentials *credentials,
                                  tl_cancel_check cancel_check, tl_error *error);

#endif
