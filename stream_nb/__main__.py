from stream_nb.cli import app

app(prog_name="stream-nb")
