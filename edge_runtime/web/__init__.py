"""The gateway's web page: `server` listens, `guard` authorises requests, and `app` routes them to `views` and
`forms`.
"""
