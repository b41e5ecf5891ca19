# The image of both the workers and the UI. A project's folder is mounted at /project.
FROM python:3.13-slim

COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt '/source[celery]' \
    && useradd --create-home --uid 1000 evals

USER evals
WORKDIR /project
ENTRYPOINT ["eval-pipeline"]
CMD ["worker"]
