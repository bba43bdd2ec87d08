# Serves the newest version in ./ctr. TF Serving has no authentication, so the ports are local.
services:
  serving:
    image: tensorflow/serving:${TF_SERVING_TAG:-latest}
    ports:
      - "127.0.0.1:8500:8500" # gRPC
      - "127.0.0.1:8501:8501" # REST
    volumes:
      - .:/models:ro
    command:
      - --model_config_file=/models/models.config
      # Together these batch only the versions that hold a batching_params.pbtxt.
      - --enable_batching=true
      - --enable_per_model_batching_parameters=true
    restart: unless-stopped
