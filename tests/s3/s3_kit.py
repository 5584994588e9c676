"""What the S3 tests share."""

import random

from fault_proxy import refuse, when
from tokenlane import Loader, _core
from tokenlane._storage.options import check_storage_options

BLOB = random.Random(0).randbytes(100_000)
SETTINGS = {"seq_len": 64, "batch_size": 4, "lanes": 4, "block_tokens": 2000}
STEPS = 120  # A little over an epoch of the `folder` fixture.


def open_loader(source, options=None, **settings):
    """Without an option for it, this reads little ahead, so that faults set later are met."""
    options = {"requests_in_flight": 4, **(options or {})}
    return Loader(source, storage_options=options, **{**SETTINGS, "threads": 2, **settings})


def open_store(options=None, **more):
    store = _core.Storage()
    store.open_s3(check_storage_options({**(options or {}), **more}))
    return store


def put_blob(minio, key="folder/blob"):
    """A new object that holds BLOB, as a store describes it."""
    url = f"s3://{minio.new_bucket()}/{key}"
    minio.put(url, BLOB)
    return open_store(minio.storage_options).find(url).info


def reads_blob(store, blob):
    return store.read(blob, 1000, 80_000) == BLOB[1000:81_000]


def temporary_keys(minio):
    """Real temporary credentials, from MinIO's token service."""
    role = {"RoleArn": "arn:minio:iam:::role/any", "RoleSessionName": "test"}
    issued = minio.client_of("sts").assume_role(**role)["Credentials"]
    return {name: issued[name] for name in ("AccessKeyId", "SecretAccessKey", "SessionToken")}


def write_credentials(folder, **profiles):
    (folder / "new").write_text(
        "".join(
            f"[{name}]\naws_access_key_id = {keys['AccessKeyId']}\n"
            f"aws_secret_access_key = {keys['SecretAccessKey']}\n"
            f"aws_session_token = {keys['SessionToken']}\n"
            for name, keys in profiles.items()
        )
    )
    (folder / "new").replace(folder / "credentials")


def expire(keys, refusal=None):
    """A rule that turns these keys down. MinIO's own last for at least 15 minutes."""
    refusal = refusal or refuse(400, "ExpiredToken")
    return when(lambda call: call.access_key == keys["AccessKeyId"], refusal)
