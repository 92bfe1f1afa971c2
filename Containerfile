# podman build -t sandlot:VERSION .
FROM docker.io/library/rust:1-trixie AS build
RUN rustup target add wasm32-wasip2
COPY . /source
RUN cargo install --locked --path /source --root /usr/local

FROM docker.io/library/debian:trixie-slim
# NVIDIA's Vulkan driver, which its runtime mounts, loads the EGL and X libraries. Mesa has AMD's and Intel's.
RUN apt-get update \
    && apt-get install -y --no-install-recommends libvulkan1 mesa-vulkan-drivers libegl1 libxext6 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home sandlot
COPY --from=build /usr/local/bin/sandlot /usr/local/bin/
# Without `graphics`, the runtime mounts CUDA but no Vulkan driver.
ENV NVIDIA_DRIVER_CAPABILITIES=graphics,compute,utility
USER 1000
WORKDIR /home/sandlot
ENTRYPOINT ["sandlot"]
