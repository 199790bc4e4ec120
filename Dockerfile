FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY kernels kernels
COPY service service
ARG EXTRAS=""
RUN python -m venv /opt/opwright && /opt/opwright/bin/pip install --no-cache-dir --constraint constraints.txt ".$EXTRAS"

FROM python:3.11-slim
RUN useradd --uid 10001 --no-create-home opwright && install -d -o opwright /data /cache /models /kernels
# NVIDIA's container toolkit brings the driver's library, but not the file that names it to OpenCL.
RUN mkdir -p /etc/OpenCL/vendors && echo libnvidia-opencl.so.1 > /etc/OpenCL/vendors/nvidia.icd
COPY --from=build /opt/opwright /opt/opwright
# The CPU that kernels are compiled for, by LLVM's name. Empty: the machine that runs them.
ARG CPU=""
ENV PATH=/opt/opwright/bin:$PATH \
    OPWRIGHT_HOST=0.0.0.0 \
    OPWRIGHT_PORT=8000 \
    OPWRIGHT_DATA_DIR=/data \
    OPWRIGHT_CACHE_DIR=/cache \
    OPWRIGHT_PRECOMPILED_DIR=/kernels \
    NUMBA_CPU_NAME=$CPU \
    XDG_CACHE_HOME=/cache \
    CUDA_CACHE_PATH=/cache/nvidia \
    OPWRIGHT_MODELS=/models
USER 10001
# Not into /cache: a volume there would hide the kernels, or keep an older image's.
ARG WARM=false
RUN if [ "$WARM" = true ]; then OPWRIGHT_CACHE_DIR=/kernels opwright warm; fi
VOLUME ["/data", "/cache"]
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['OPWRIGHT_PORT'])); c.request('GET', '/readyz'); raise SystemExit(c.getresponse().status != 200)"]
CMD ["opwright", "serve"]
