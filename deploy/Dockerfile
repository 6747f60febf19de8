# The image of job.yaml. After `cargo xtask dist` on Linux: docker build --file deploy/Dockerfile target/dist
FROM scratch
COPY nodeproof /nodeproof
USER 65532
ENTRYPOINT ["/nodeproof"]
