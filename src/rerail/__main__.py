from rerail.cli import app

app(prog_name="rerail")
