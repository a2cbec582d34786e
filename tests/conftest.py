import gc
import os

# Set before anything imports boto3, so that no test can reach a real account.
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
)
for name in ("AWS_PROFILE", "AWS_SESSION_TOKEN", "AWS_ENDPOINT_URL"):
    os.environ.pop(name, None)

# CDK's notice about an old Node would be printed after the tests' summary.
os.environ.setdefault("JSII_SILENCE_WARNING_END_OF_LIFE_NODE_VERSION", "18,20")


def pytest_collection_finish():
    # Otherwise each full collection walks botocore, moto, pandas and the models' SDKs. That takes
    # long enough to trip the short deadline of a test that happens to be running.
    gc.freeze()
    gc.set_threshold(50_000)
