# Add your project's toolchain to a copy of this, and build it with:
#   ralph image -file Dockerfile
# ralph runs it as your own uid with an empty HOME, so install for all users.
FROM node:22-bookworm-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates curl git make procps ripgrep \
 && rm -rf /var/lib/apt/lists/*
{{#if packages}}RUN npm install -g {{packages}}
{{/if}}
