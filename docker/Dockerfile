# From the repository's root: docker build -f docker/Dockerfile -t stream-nb .
# lz4 has no wheel for Python 3.15, and the slim image has no C compiler.
ARG PYTHON=python:3.14-slim

FROM ${PYTHON} AS install
RUN pip install --no-cache-dir "uv>=0.14,<0.15"
WORKDIR /source
COPY . .
RUN sh docker/install.sh /opt/stream-nb

# numba caches machine code per CPU model. With a fixed model, the cache is valid on every host.
FROM ${PYTHON} AS for-amd64
ENV NUMBA_CPU_NAME=x86-64-v3
FROM ${PYTHON} AS for-arm64
ENV NUMBA_CPU_NAME=generic

FROM for-${TARGETARCH}
ENV NUMBA_CPU_FEATURES="" \
    NUMBA_CACHE_DIR=/var/cache/stream-nb \
    PATH=/opt/stream-nb/bin:$PATH
RUN useradd --uid 10001 --create-home stream-nb \
    && install -d -o stream-nb "$NUMBA_CACHE_DIR" \
    && install -d /etc/stream-nb
COPY --from=install /opt/stream-nb /opt/stream-nb
# COPY preserves the checkout's file modes, which may exclude user 10001. --chmod also applies to
# the directories that COPY creates, so these destinations must exist already.
COPY --chmod=644 docker/warm.py /opt/stream-nb/warm.py
COPY --chmod=644 configs/demo.toml /etc/stream-nb/demo.toml
USER 10001
WORKDIR /home/stream-nb
RUN python /opt/stream-nb/warm.py
ENTRYPOINT ["stream-nb"]
CMD ["--help"]
