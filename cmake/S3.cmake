# aws-sdk-cpp comes from conda-forge. The pyarrow wheel hides its own copy, so a build against the
# wheel has no S3.
