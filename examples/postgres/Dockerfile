FROM python:3.13-slim
WORKDIR /app
COPY requirements.txt .
RUN pip install --no-cache-dir --requirement requirements.txt
COPY schema.sql service.py ./
USER 65532
CMD ["python", "service.py"]
