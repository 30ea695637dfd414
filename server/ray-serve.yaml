# ced on Ray Serve:  serve run server/ray-serve.yaml
# See docs/deployment.md for sizing, keys and what Ray changes.
proxy_location: EveryNode

http_options:
  host: 127.0.0.1 # 0.0.0.0 behind a load balancer, which needs CED_API_KEY on every node
  port: 8000

logging_config:
  enable_access_log: false

applications:
  - name: ced
    route_prefix: /
    import_path: ced.serving.ray_app:build
    args: # the flags of `ced serve`, with underscores
      model: base
      max_streams: 4 # for each replica: take it from `ced bench capacity` on two of your cores
    deployments:
      - name: ced
        ray_actor_options:
          num_cpus: 2 # one for each of its threads
        max_queued_requests: 32 # streams that wait for a free replica; more get HTTP 503
        autoscaling_config:
          min_replicas: 2
          max_replicas: 16
          target_ongoing_requests: 3 # an open stream is one ongoing request
          upscale_delay_s: 5
          downscale_delay_s: 300
        # A replica that is being removed gets no new streams, and its open ones get this long to end.
        graceful_shutdown_timeout_s: 600
