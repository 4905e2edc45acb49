# docker build --target cpu -t conceptserve .
# docker build --target cuda -t conceptserve:cuda .
# --build-arg EXTRAS=heic,postgres,signals,traces adds the maintained HEIC decoder, which is GPL.
FROM python:3.11-slim AS source
WORKDIR /source
COPY . .
RUN python -m venv /opt/conceptserve

FROM source AS cpu-packages
ARG EXTRAS=postgres,signals,traces
RUN /opt/conceptserve/bin/pip install --no-cache-dir ".[$EXTRAS]"
# On x86-64 that brings ONNX Runtime's GPU build, most of which is CUDA code.
RUN /opt/conceptserve/bin/pip uninstall --yes onnxruntime-gpu \
    && /opt/conceptserve/bin/pip install --no-cache-dir "onnxruntime>=1.32"

# CUDA and cuDNN come from pip; the host supplies only the driver.
FROM source AS cuda-packages
ARG EXTRAS=postgres,signals,traces
RUN /opt/conceptserve/bin/pip install --no-cache-dir ".[gpu,$EXTRAS]"

FROM python:3.11-slim AS base
RUN useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin conceptserve
USER 10001
# The container's own interfaces. So the server starts only with API keys, client certificates or
# --allow-unauthenticated; the default command, which serves the demo model, has that flag.
ENV PATH=/opt/conceptserve/bin:$PATH \
    CONCEPTSERVE_SERVE_HOST=0.0.0.0
EXPOSE 50051 8080 9464
HEALTHCHECK --start-period=60s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 9464, 5); c.request('GET', '/readyz'); assert c.getresponse().status == 200"]
ENTRYPOINT ["conceptserve"]
CMD ["serve", "--allow-unauthenticated"]

FROM base AS cuda
COPY --from=cuda-packages /opt/conceptserve /opt/conceptserve
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    CONCEPTSERVE_SERVE_DEVICE=cuda

# Last, so that it is the default.
FROM base AS cpu
COPY --from=cpu-packages /opt/conceptserve /opt/conceptserve
