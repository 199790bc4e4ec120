FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY kernels kernels
COPY service service
ARG EXTRAS=""
RUN python -m venv /opt/opwright && /opt/opwright/bin/pip install --no-cache-dir --constraint constraints.txt ".$EXTRAS"

FROM python:3.11-slim
RUN useradd --uid 10001 --no-create-home opwright && install -d -o opwright /data /cache /models
# NVIDIA's container toolkit brings the driver's library, but not the file that names it to OpenCL.
RUN mkdir -p /etc/OpenCL/vendors && echo libnvidia-opencl.so.1 > /etc/OpenCL/vendors/nvidia.icd
COPY --from=build /opt/opwright /opt/opwright
# Kernels are compiled for the machine that runs them, so the cache is a volume and no part of the image.
ENV PATH=/opt/opwright/bin:$PATH \
    OPWRIGHT_HOST=0.0.0.0 \
    OPWRIGHT_PORT=8000 \
    OPWRIGHT_DATA_DIR=/data \
    OPWRIGHT_CACHE_DIR=/cache \
    XDG_CACHE_HOME=/cache \
    CUDA_CACHE_PATH=/cache/nvidia \
    OPWRIGHT_MODELS=/models
USER 10001
VOLUME ["/data", "/cache"]
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['OPWRIGHT_PORT'])); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
CMD ["opwright", "serve"]
