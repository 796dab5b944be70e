"""moorage serve"""
